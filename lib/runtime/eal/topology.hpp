#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ulnet/error.hpp>

struct hwloc_topology;

namespace ulnet::runtime {

/// CPUs by the kernel's numbers, in rising order.
using CpuList = std::vector<unsigned>;

/// The calling thread's affinity.
CpuList thread_cpus();
/// Such as "0-3,8".
std::string to_text(const CpuList& cpus);

/// The machine's cores and memory, from hwloc. NUMA nodes go by the kernel's numbers; -1 is
/// unknown.
class Topology {
public:
    static constexpr unsigned local_distance = 10;

    /// This machine, or one in hwloc's synthetic notation.
    static Result<Topology> load(const char* synthetic = nullptr);

    /// Whether the CPU exists and the process's control group may use it.
    bool has(unsigned cpu) const;
    /// -1 if they span several.
    int numa_node(const CpuList& cpus) const;
    unsigned distance(int from_node, int to_node) const;
    /// The best CPU among `allowed`, not empty, for one more shard: the one that has fewest
    /// `holders`, then whose physical core has fewest, then the nearest to the device.
    unsigned choose_cpu(const CpuList& allowed, int device_node,
                        const std::function<unsigned(unsigned cpu)>& holders) const;
    /// Has untouched memory take its pages from `node` while that has any.
    void prefer_node(std::span<std::byte> memory, int node) const;

private:
    using Handle = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)>;
    explicit Topology(Handle handle) : handle_{std::move(handle)} {}

    /// The hardware threads of the CPU's physical core.
    CpuList core_of(unsigned cpu) const;

    Handle handle_;
};

}  // namespace ulnet::runtime
