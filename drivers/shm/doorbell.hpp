#pragma once

#include <sys/eventfd.h>

#include <atomic>
#include <bit>
#include <cstdint>

#include "shm/layout.hpp"

namespace ulnet::driver::shm {

/// A view of a queue's doorbell, for the queue itself or for one who rings it.
class Doorbell {
public:
    Doorbell() = default;
    Doorbell(const Mapping& page, int wake_fd) noexcept
        : page_{reinterpret_cast<DoorbellPage*>(page.bytes().data())}, wake_fd_{wake_fd} {}

    /// Makes a system call only if the queue sleeps, and then once. It relies on no other ringer,
    /// any of which may be stopped half way.
    void ring(std::uint32_t slot) noexcept {
        page_->rung_slots[slot / 64].fetch_or(std::uint64_t{1} << slot % 64);
        page_->rung_groups.fetch_or(std::uint64_t{1} << slot / DoorbellPage::group_slots);
        const std::uint64_t nap = page_->nap.load();
        if (nap == 0 || nap == last_nap_) return;
        last_nap_ = nap;
        ::eventfd_write(wake_fd_, 1);
    }

    bool rung() const noexcept { return page_->rung_groups.load() != 0; }

    /// Visits each slot that has been rung since the last call.
    template <class Visit>
    void answer(Visit&& visit) noexcept {
        for_each_bit(page_->rung_groups, [&](std::uint32_t group) {
            if (group >= DoorbellPage::groups) return;
            for (std::uint32_t i = 0; i < DoorbellPage::group_words; ++i) {
                const std::uint32_t word = group * DoorbellPage::group_words + i;
                for_each_bit(page_->rung_slots[word],
                             [&](std::uint32_t bit) { visit(word * 64 + bit); });
            }
        });
    }

    /// If true, the next ring makes the descriptor readable.
    bool begin_nap() noexcept {
        page_->nap.store(++last_nap_);
        return !rung();
    }

    void end_nap() noexcept {
        page_->nap.store(0, std::memory_order_relaxed);
        eventfd_t count = 0;
        ::eventfd_read(wake_fd_, &count);
    }

private:
    template <class Visit>
    static void for_each_bit(std::atomic<std::uint64_t>& word, Visit&& visit) noexcept {
        if (word.load() == 0) return;
        for (std::uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
            visit(std::countr_zero(bits));
        }
    }

    DoorbellPage* page_ = nullptr;
    int wake_fd_ = -1;
    std::uint64_t last_nap_ = 0;
};

}  // namespace ulnet::driver::shm
