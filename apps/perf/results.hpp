#pragma once

/// \file
/// What a run found, and where it ran.

#include <string>
#include <vector>

#include "perf/options.hpp"

namespace ulnet::perf {

/// One node of a process.
struct Endpoint {
    Nid nid;  ///< Its primary.
    unsigned service = 0;
    std::string driver, device;
    int device_numa_node = -1;
    std::vector<LcoreStatus> lcores;
};

/// One process.
struct Site {
    std::string host, kernel, cpu;
    std::vector<Endpoint> endpoints;
};

/// The traffic from one endpoint to one target.
struct Link {
    std::string from, to;  ///< NIDs, or in a cluster "rank 3".
    unsigned endpoint = 0;
    traffic::Reading reading;
};

struct Measurement {
    Point point;  ///< With the depth and the connections that were used.
    std::vector<Link> links;
    Counters counters;  ///< The senders', with the warm-up and the sessions' own messages.
};

/// The sum over the links that `wanted` accepts.
template <class Filter>
traffic::Reading total(const std::vector<Link>& links, Filter wanted) {
    traffic::Reading sum;
    for (const Link& link : links) {
        if (wanted(link)) sum.add(link.reading);
    }
    return sum;
}

inline traffic::Reading total(const std::vector<Link>& links) {
    return total(links, [](const Link&) { return true; });
}

inline std::string rank_name(std::size_t rank) { return "rank " + std::to_string(rank); }

inline std::string describe_rank(std::size_t rank, const Site& site) {
    return rank_name(rank) + " (" + site.host + ", " + to_string(site.endpoints.at(0).nid) + ")";
}

inline void add(Counters& sum, const Counters& more) {
    for_each_counter([](const char*, auto& into, auto count) { into += count; }, sum, more);
}

}  // namespace ulnet::perf
