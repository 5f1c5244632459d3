#pragma once

#include "perf/options.hpp"

namespace ulnet::perf {

/// The command line as it was typed.
struct Arguments {
    using Text = std::optional<std::string>;

    std::vector<std::string> words;  ///< The command, then its NIDs.
    Text size, mix, depth, connections, shards, rate;
    Text count, seconds, warmup, timeout, offset;
    traffic::Workload flags;  ///< Only its switches are set.
    bool json = false, csv = false, check_config = false;
    /// The options given that only a run of traffic can use.
    std::vector<std::string> traffic_options;
};

/// Checks everything that can be checked without a node, and lays out the sweep.
Result<> interpret(const Arguments& arguments, Options& options);

}  // namespace ulnet::perf
