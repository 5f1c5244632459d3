#include "base/ring.hpp"

#include <cassert>
#include <new>

#include <rte_ring.h>
#include <rte_ring_peek_zc.h>

namespace ulnet {

RawRing::RawRing(unsigned element_size, unsigned capacity) : element_size_{element_size} {
    const ssize_t bytes = rte_ring_get_memsize_elem(element_size, rte_align32pow2(capacity + 1));
    assert(bytes > 0);
    ring_.reset(static_cast<rte_ring*>(std::aligned_alloc(RTE_CACHE_LINE_SIZE, bytes)));
    if (!ring_) throw std::bad_alloc{};
    rte_ring_init(ring_.get(), "ulnet", capacity, RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
}

RawRing::Run RawRing::reserve(unsigned most) noexcept {
    rte_ring_zc_data run{};
    rte_ring_enqueue_zc_burst_elem_start(ring_.get(), element_size_, most, &run, nullptr);
    return {run.ptr1, run.n1};
}

RawRing::Run RawRing::peek(unsigned most) noexcept {
    rte_ring_zc_data run{};
    rte_ring_dequeue_zc_burst_elem_start(ring_.get(), element_size_, most, &run, nullptr);
    return {run.ptr1, run.n1};
}

void RawRing::publish(unsigned count) noexcept {
    rte_ring_enqueue_zc_elem_finish(ring_.get(), count);
}

void RawRing::consume(unsigned count) noexcept {
    rte_ring_dequeue_zc_elem_finish(ring_.get(), count);
}

}  // namespace ulnet
