#pragma once

#include "perf/results.hpp"

namespace ulnet::perf {

/// Anything under this share of the median link's speed is pointed out.
inline constexpr double slow_share = 0.7;

/// A slow link, or with one end empty, a node whose links are slow as a rule.
struct Outlier {
    std::string from, to;
    double share = 0;  ///< Of the median link's speed.
};

/// Nodes first, then the links that no node explains, each slowest first. Speed is the message
/// rate, or under an offered rate, the inverse of the median latency.
std::vector<Outlier> find_outliers(const Measurement& measurement);

}  // namespace ulnet::perf
