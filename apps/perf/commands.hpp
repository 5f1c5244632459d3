#pragma once

/// \file
/// Each returns the program's exit status.

#include "perf/options.hpp"

namespace ulnet::perf {

int run_server(const Options& options, const Settings& settings);
int run_client(const Options& options, const Settings& settings);
int run_cluster(const Options& options, const Settings& settings);

}  // namespace ulnet::perf
