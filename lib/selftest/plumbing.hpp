#pragma once

/// \file
/// What both ends of an RPC need to work a Queue.

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <type_traits>

#include <ulnet/queue.hpp>

namespace ulnet::selftest {

/// Written by one shard, and read by any.
class Tally {
public:
    void add(std::uint64_t amount = 1) noexcept {
        value_.store(read() + amount, std::memory_order_relaxed);
    }
    std::uint64_t read() const noexcept { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<std::uint64_t> value_{0};
};

/// An event's `user` is an object's address, with a small number in the bits that alignment frees.
inline constexpr std::uint64_t tag_mask = 7;

template <class T>
std::uint64_t tagged(T& object, unsigned tag) noexcept {
    static_assert(alignof(T) > tag_mask);
    return reinterpret_cast<std::uintptr_t>(&object) | tag;
}

template <class T>
T& object_of(const Event& event) noexcept {
    return *reinterpret_cast<T*>(event.user & ~tag_mask);
}

inline unsigned tag_of(const Event& event) noexcept { return event.user & tag_mask; }

/// Offers `queue` the Put or Get that `describe` makes of each waiting item, in bursts, until it
/// has no more room. Items leave the list, and go to `refused` if they can never be taken.
template <class Items, class Describe, class Refused>
void offer(Queue& queue, Items& waiting, Describe&& describe, Refused&& refused) noexcept {
    using Work = decltype(describe(waiting.front()));
    constexpr std::size_t burst_size = 32;
    // A union, so that no time goes on initialising places that stay unused.
    union Burst {
        Burst() noexcept {}
        std::array<Work, burst_size> work;
    } burst;

    while (!waiting.empty()) {
        std::size_t count = 0;
        for (auto item = waiting.begin(); item != waiting.end() && count < burst_size; ++item) {
            burst.work[count++] = describe(*item);
        }
        const std::span<const Work> work{burst.work.data(), count};
        Accepted accepted{};
        if constexpr (std::is_same_v<Work, Put>) {
            accepted = queue.put(work);
        } else {
            accepted = queue.get(work);
        }
        for (std::uint32_t taken = 0; taken < accepted.count; ++taken) waiting.pop_front();
        if (accepted.refusal == Errc::exhausted) return;
        if (accepted.refusal != Errc::ok) {
            auto& item = waiting.front();
            waiting.pop_front();
            refused(item, accepted.refusal);
        }
    }
}

}  // namespace ulnet::selftest
