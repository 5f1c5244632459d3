#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/eal/claim.hpp"
#include "runtime/eal/eal.hpp"

namespace ulnet::runtime {

/// Where one shard runs. If the application polls it, there is no lcore and no claim.
struct Seat {
    std::unique_ptr<Lcore> lcore;
    std::optional<CpuClaim> claim;
    int numa_node = -1;
};

/// The threads of one node, chosen and not yet launched.
struct Placement {
    std::unique_ptr<Lcore> management;
    std::vector<Seat> shards;

    /// Whether management has no CPU to go to that is free of this node's shards.
    bool cramped() const;
};

/// Refuses a Launch that contradicts itself or is out of range.
Result<> check_launch(const Launch& launch);
/// `device_node` is the NUMA node to stay near, or -1.
Result<Placement> place_threads(Eal& eal, const Launch& launch, int device_node);

}  // namespace ulnet::runtime
