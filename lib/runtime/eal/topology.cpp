#include "runtime/eal/topology.hpp"

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "driver/shared_memory.hpp"

namespace ulnet::runtime {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

Bitmap to_bitmap(const CpuList& cpus) {
    Bitmap bitmap{hwloc_bitmap_alloc(), hwloc_bitmap_free};
    for (const unsigned cpu : cpus) hwloc_bitmap_set(bitmap.get(), cpu);
    return bitmap;
}

}  // namespace

CpuList thread_cpus() {
    cpu_set_t set{};
    sched_getaffinity(0, sizeof set, &set);
    CpuList cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
    }
    return cpus;
}

std::string to_text(const CpuList& cpus) {
    const Bitmap bitmap = to_bitmap(cpus);
    std::string text(hwloc_bitmap_list_snprintf(nullptr, 0, bitmap.get()), '\0');
    hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, bitmap.get());
    return text;
}

Result<Topology> Topology::load(const char* synthetic) {
    hwloc_topology_t raw = nullptr;
    if (hwloc_topology_init(&raw) != 0) return driver::fail_with_errno("start hwloc");
    Handle handle{raw, hwloc_topology_destroy};
    // Without the flag hwloc would visit every CPU, those of running shards too.
    if (hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) != 0 ||
        (synthetic != nullptr && hwloc_topology_set_synthetic(raw, synthetic) != 0) ||
        hwloc_topology_load(raw) != 0) {
        return driver::fail_with_errno("read the machine's topology");
    }
    return Topology{std::move(handle)};
}

bool Topology::has(unsigned cpu) const {
    return hwloc_bitmap_isset(hwloc_topology_get_allowed_cpuset(handle_.get()), cpu) != 0;
}

int Topology::numa_node(const CpuList& cpus) const {
    if (cpus.empty()) return -1;
    const Bitmap bitmap = to_bitmap(cpus);
    hwloc_obj_t node = nullptr;
    while ((node = hwloc_get_next_obj_by_type(handle_.get(), HWLOC_OBJ_NUMANODE, node))) {
        if (hwloc_bitmap_isincluded(bitmap.get(), node->cpuset)) {
            return static_cast<int>(node->os_index);
        }
    }
    return -1;
}

unsigned Topology::distance(int from_node, int to_node) const {
    if (from_node < 0 || to_node < 0 || from_node == to_node) return local_distance;
    hwloc_uint64_t there = hwloc_uint64_t{2} * local_distance, back = 0;
    hwloc_obj_t from = hwloc_get_numanode_obj_by_os_index(handle_.get(), from_node);
    hwloc_obj_t to = hwloc_get_numanode_obj_by_os_index(handle_.get(), to_node);
    hwloc_distances_s* matrix = nullptr;
    unsigned count = 1;
    if (from != nullptr && to != nullptr &&
        hwloc_distances_get_by_type(handle_.get(), HWLOC_OBJ_NUMANODE, &count, &matrix,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) == 0 &&
        count > 0) {
        hwloc_distances_obj_pair_values(matrix, from, to, &there, &back);
        hwloc_distances_release(handle_.get(), matrix);
    }
    return static_cast<unsigned>(there);
}

CpuList Topology::core_of(unsigned cpu) const {
    hwloc_obj_t thread = hwloc_get_pu_obj_by_os_index(handle_.get(), cpu);
    hwloc_obj_t core = thread == nullptr
                           ? nullptr
                           : hwloc_get_ancestor_obj_by_type(handle_.get(), HWLOC_OBJ_CORE, thread);
    if (core == nullptr) return {cpu};
    CpuList cpus;
    for (int each = -1; (each = hwloc_bitmap_next(core->cpuset, each)) >= 0;) cpus.push_back(each);
    return cpus;
}

unsigned Topology::choose_cpu(const CpuList& allowed, int device_node,
                              const std::function<unsigned(unsigned)>& holders) const {
    std::map<unsigned, unsigned> counted;
    const auto count = [&](unsigned cpu) {
        const auto [entry, fresh] = counted.try_emplace(cpu);
        if (fresh) entry->second = holders(cpu);
        return entry->second;
    };
    std::vector<std::tuple<unsigned, unsigned, unsigned, bool, unsigned>> ranks;
    for (const unsigned cpu : allowed) {
        const CpuList core = core_of(cpu);
        unsigned on_core = 0;
        for (const unsigned sibling : core) on_core += count(sibling);
        // The first core comes last, because the kernel does its own housekeeping there.
        ranks.emplace_back(count(cpu), on_core, distance(numa_node({cpu}), device_node),
                           core.front() == 0, cpu);
    }
    return std::get<4>(*std::min_element(ranks.begin(), ranks.end()));
}

void Topology::prefer_node(std::span<std::byte> memory, int node) const {
    if (node < 0) return;
    hwloc_obj_t object = hwloc_get_numanode_obj_by_os_index(handle_.get(), node);
    // Containers often forbid this. The memory then comes from wherever it is first touched.
    hwloc_set_area_membind(handle_.get(), memory.data(), memory.size(), object->nodeset,
                           HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET);
}

}  // namespace ulnet::runtime
