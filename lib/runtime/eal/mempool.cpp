#include "runtime/eal/mempool.hpp"

#include <fmt/core.h>
#include <linux/mman.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_mempool.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "driver/shared_memory.hpp"

namespace ulnet::runtime {
namespace {

constexpr std::size_t hugepage_size = std::size_t{2} << 20;

using Pages = std::shared_ptr<void>;

/// Private, so that a forked child cannot change the parent's objects. Null on failure.
Pages map_pages(const Topology& topology, int numa_node, std::size_t bytes, int flags) {
    void* data =
        ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    Pages pages{data, [bytes](void* start) { ::munmap(start, bytes); }};
    topology.prefer_node({static_cast<std::byte*>(data), bytes}, numa_node);
    ::madvise(data, bytes, MADV_HUGEPAGE);
    // A control group can deny hugepages that were reserved: better here than as a bus fault.
    // Kernels before 5.14 do not know this advice.
    if (::madvise(data, bytes, MADV_POPULATE_WRITE) != 0 && errno != EINVAL) return nullptr;
    return pages;
}

Pages find_pages(const Topology& topology, int numa_node, std::size_t bytes) {
    if (rte_eal_has_hugepages() != 0) {
        void* data = rte_malloc_socket("ulnet", bytes, RTE_CACHE_LINE_SIZE, numa_node);
        if (data != nullptr) return Pages{data, rte_free};
    }
    if (bytes < hugepage_size / 2) return map_pages(topology, numa_node, bytes, 0);
    bytes = driver::round_up(bytes, hugepage_size);
    const Pages huge = map_pages(topology, numa_node, bytes, MAP_HUGETLB | MAP_HUGE_2MB);
    return huge ? huge : map_pages(topology, numa_node, bytes, 0);
}

using MempoolHandle = std::unique_ptr<rte_mempool, void (*)(rte_mempool*)>;

class MempoolSource final : public ObjectSource {
public:
    MempoolSource(Pages pages, MempoolHandle pool)
        : pages_{std::move(pages)}, pool_{std::move(pool)} {}

    void* take() noexcept override {
        void* object = nullptr;
        return rte_mempool_generic_get(pool_.get(), &object, 1, nullptr) == 0 ? object : nullptr;
    }

private:
    Pages pages_;
    MempoolHandle pool_;  // Goes first: freeing it walks the objects.
};

}  // namespace

Result<std::unique_ptr<ObjectSource>> make_mempool(const Topology& topology, int numa_node,
                                                   const char* name, std::size_t size,
                                                   unsigned count) {
    const auto eal_is_full = [&] {
        return fail(Errc::out_of_memory,
                    fmt::format("EAL has no room for a pool of {} {}; give it more memory with -m, "
                                "announce every node in Launch::nodes, or lower the Limits",
                                count, name));
    };
    static std::atomic<unsigned> serial;
    const std::string unique =
        fmt::format("ulnet{}_{}", serial++, name).substr(0, RTE_MEMPOOL_NAMESIZE - 1);
    Pages pages;
    MempoolHandle pool{rte_mempool_create_empty(
                           unique.c_str(), std::max(count, 1U), static_cast<unsigned>(size), 0, 0,
                           SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG),
                       rte_mempool_free};
    if (!pool || rte_mempool_set_ops_byname(pool.get(), "ring_sp_sc", nullptr) != 0) {
        return eal_is_full();
    }

    const std::size_t bytes =
        std::size_t{pool->size} * (pool->header_size + pool->elt_size + pool->trailer_size);
    pages = find_pages(topology, numa_node, bytes);
    if (!pages) {
        return fail(Errc::out_of_memory,
                    fmt::format("there is no memory for {} {} ({} MiB); lower the Limits, or run "
                                "fewer shards",
                                count, name, bytes >> 20));
    }
    if (rte_mempool_populate_iova(pool.get(), static_cast<char*>(pages.get()), RTE_BAD_IOVA, bytes,
                                  nullptr, nullptr) != static_cast<int>(pool->size)) {
        return eal_is_full();
    }
    auto source = std::make_unique<MempoolSource>(std::move(pages), std::move(pool));
    if (count == 0) source->take();  // DPDK has no empty pools.
    return source;
}

}  // namespace ulnet::runtime
