#include "runtime/eal/placement.hpp"

#include <fmt/core.h>
#include <rte_config.h>

#include <algorithm>

#include "base/log.hpp"
#include "runtime/management.hpp"

namespace ulnet::runtime {
namespace {

using Lcores = std::vector<std::unique_ptr<Lcore>>;

Result<Lcores> borrow_listed(const std::vector<unsigned>& ids) {
    Lcores lcores;
    for (const unsigned id : ids) {
        auto lcore = borrow_worker_lcore(id);
        if (!lcore) return fail(lcore.error());
        lcores.push_back(std::move(*lcore));
    }
    return lcores;
}

Result<Lcores> borrow_any(const std::vector<unsigned>& workers, const Launch& launch) {
    const std::size_t wanted = launch.shards != 0
                                   ? launch.shards
                                   : std::max<std::size_t>(workers.size() / launch.nodes, 1);
    Lcores lcores;
    for (const unsigned id : workers) {
        if (auto lcore = borrow_worker_lcore(id)) lcores.push_back(std::move(*lcore));
        if (lcores.size() == wanted) return lcores;
    }
    return fail(Errc::exhausted,
                fmt::format("{} of the {} worker lcores in the EAL options are free, and this node "
                            "needs {}; name one lcore for management and one for each shard, or "
                            "name none to have them chosen",
                            lcores.size(), workers.size(), wanted));
}

/// The lcores that the user chose for the shards, if any.
Result<Lcores> borrow_named(const Eal& eal, const Launch& launch) {
    if (!launch.lcores.empty()) return borrow_listed(launch.lcores);
    const std::vector<unsigned> workers = Eal::workers();
    if (eal.cores_named() && !workers.empty()) return borrow_any(workers, launch);
    return Lcores{};
}

}  // namespace

bool Placement::cramped() const {
    const CpuList& cpus = management->cpus();
    return std::all_of(cpus.begin(), cpus.end(), [this](unsigned cpu) {
        return std::any_of(shards.begin(), shards.end(), [cpu](const Seat& seat) {
            return seat.claim && seat.claim->cpu() == cpu;
        });
    });
}

Result<> check_launch(const Launch& launch) {
    if (launch.shards > Management::max_shards || launch.nodes == 0 ||
        launch.nodes > RTE_MAX_LCORE) {
        return fail(
            Errc::invalid_argument,
            fmt::format("{0} nodes of {1} shards were asked for; a process can announce 1 to "
                        "{2} nodes, each of up to {3} shards",
                        launch.nodes, launch.shards, RTE_MAX_LCORE, Management::max_shards));
    }
    if (launch.lcores.empty()) return {};
    if (launch.polled_by_caller) {
        return fail(Errc::invalid_argument,
                    "shards that the caller polls need no lcores; set Launch::lcores or "
                    "Launch::polled_by_caller, not both");
    }
    if (launch.shards != 0 && launch.shards != launch.lcores.size()) {
        return fail(Errc::invalid_argument,
                    fmt::format("{} lcores were given for {} shards; give one for each",
                                launch.lcores.size(), launch.shards));
    }
    return {};
}

Result<Placement> place_threads(Eal& eal, const Launch& launch, int device_node) {
    const Topology& topology = eal.topology();
    Placement placement{.management = eal.management_lcore()};
    if (launch.polled_by_caller) {
        placement.shards.resize(std::max(launch.shards, 1U));
        for (Seat& seat : placement.shards) seat.numa_node = topology.numa_node(thread_cpus());
        return placement;
    }

    auto named = borrow_named(eal, launch);
    if (!named) return fail(named.error());
    const bool chosen_by_user = !named->empty() || eal.cores_named();
    const CpuList allowed = eal.cores_named() ? placement.management->cpus() : thread_cpus();
    if (named->empty()) named->resize(std::max(launch.shards, 1U));

    for (std::unique_ptr<Lcore>& lcore : *named) {
        const std::size_t index = placement.shards.size();
        auto claim = CpuClaim::take(topology, lcore ? lcore->cpus() : allowed, device_node);
        if (!claim) return fail(claim.error());
        if (!lcore) lcore = make_thread_lcore(fmt::format("ulnet-shard-{}", index), {claim->cpu()});
        const int node = topology.numa_node(lcore->cpus());
        if (chosen_by_user && topology.distance(node, device_node) > Topology::local_distance) {
            log::warning(
                "shard %zu runs on CPU %s, on NUMA node %d, but the device is on node %d; name "
                "CPUs of that node, or none to have them chosen",
                index, to_text(lcore->cpus()).c_str(), node, device_node);
        }
        placement.shards.push_back({std::move(lcore), std::move(*claim), node});
    }
    return placement;
}

}  // namespace ulnet::runtime
