#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <ulnet/driver.hpp>

#include "driver/shared_memory.hpp"

namespace ulnet::driver::shm {

/// Room in the heap for copies of memory that peers cannot see. A queue's lanes fill one slab
/// after another, and a slab is free again once every entry that names it has been released.
class BounceSpace {
public:
    static constexpr std::size_t slab_size = std::size_t{1} << 20;
    static constexpr unsigned slabs = 8;
    /// One being filled, one being read and one between them. A stopped peer holds no more.
    static constexpr int slabs_per_lane = 3;
    static constexpr std::size_t size = slabs * slab_size;

    /// One lane's share.
    struct Holds {
        unsigned slab_mask = 0;
        std::array<std::uint64_t, slabs>
            until{};  ///< The count of released entries that ends each.
    };

    /// Finds `length` bytes, at most a slab, and holds them until `until` entries are released.
    Posted take(Holds& holds, std::size_t length, std::uint64_t until,
                std::size_t& offset) noexcept {
        unsigned slab = current_;
        const bool appends = holders_[slab] != 0 && filled_ + length <= slab_size;
        // The lowest free slab is the likeliest to be in the cache.
        if (!appends) slab = std::find(holders_.begin(), holders_.end(), 0) - holders_.begin();
        if ((holds.slab_mask >> slab & 1) == 0) {
            if (std::popcount(holds.slab_mask) == slabs_per_lane) return Posted::lane_full;
            if (slab == slabs) return Posted::starved;
            holds.slab_mask |= 1U << slab;
            ++holders_[slab];
        }
        holds.until[slab] = until;
        if (!appends) filled_ = 0;
        current_ = slab;
        offset = slab * slab_size + filled_;
        filled_ += round_up(length, cache_line);
        return Posted::ok;
    }

    /// Ends the holds that `released` entries satisfy. Returns whether there were any.
    bool give_back(Holds& holds, std::uint64_t released) noexcept {
        const unsigned before = holds.slab_mask;
        for (unsigned mask = before; mask != 0; mask &= mask - 1) {
            const int slab = std::countr_zero(mask);
            if (holds.until[slab] > released) continue;
            holds.slab_mask &= ~(1U << slab);
            --holders_[slab];
        }
        return holds.slab_mask != before;
    }

private:
    std::array<unsigned, slabs> holders_{};
    unsigned current_ = 0;
    std::size_t filled_ = 0;
};

}  // namespace ulnet::driver::shm
