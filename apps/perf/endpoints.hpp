#pragma once

/// \file
/// One shard serves a peer, so keeping several cores busy between two hosts takes several nodes.

#include <deque>

#include "perf/results.hpp"

namespace ulnet::perf {

/// The NID of the endpoint that lies `steps` after the one at `nid`.
Nid step(Nid nid, unsigned steps);
/// The same for an interface: a later address on shm, and elsewhere a later service port.
Result<InterfaceSettings> step(InterfaceSettings interface, unsigned steps);

class Endpoints {
public:
    static Result<Endpoints> start(const Settings& first, const Options& options);

    Node& operator[](unsigned index) { return nodes_[index]; }
    std::vector<Nid> nids() const;
    Site describe() const;
    /// The sum over all endpoints.
    Counters counters() const;

    /// Makes them answer traffic.
    Result<> serve();
    /// For each endpoint, what each of its shards has served.
    std::vector<std::vector<traffic::Served>> served() const;

private:
    std::deque<Node> nodes_;
    std::vector<std::unique_ptr<traffic::Server>> servers_;
};

}  // namespace ulnet::perf
