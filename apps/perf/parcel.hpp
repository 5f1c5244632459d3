#pragma once

/// \file
/// What the ranks of a job tell each other, as text.

#include "perf/results.hpp"

namespace ulnet::perf {

std::string pack(const Site& site);
/// Without its point, which every rank knows.
std::string pack(const Measurement& measurement);

Result<> unpack(const std::string& text, Site& site);
Result<> unpack(const std::string& text, Measurement& measurement);

}  // namespace ulnet::perf
