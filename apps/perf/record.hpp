#pragma once

/// \file
/// Results for programs to read.

#include "perf/results.hpp"

namespace ulnet::perf {

struct Record {
    const Options& options;
    const std::vector<Site>& sites;
    const std::vector<Measurement>& measurements;
    bool complete;  ///< Every run was made in full, without an error.
};

std::string to_json(const Record& record);
/// The same fields, in a row for each run's sum and, if it has several, for each link.
std::string to_csv(const Record& record);

/// What a server has done. `served` has an item for each shard of each endpoint.
std::string to_json(const Options& options, const Site& site,
                    const std::vector<std::vector<traffic::Served>>& served,
                    const Counters& counters);

}  // namespace ulnet::perf
