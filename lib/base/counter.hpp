#pragma once

#include <atomic>
#include <cstdint>

#include <ulnet/counters.hpp>

namespace ulnet {

/// Written by one thread, at the cost of a plain addition, and read by any.
class Counter {
public:
    void operator+=(std::uint64_t amount) noexcept {
        value_.store(get() + amount, std::memory_order_relaxed);
    }
    void operator++() noexcept { *this += 1; }
    std::uint64_t get() const noexcept { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<std::uint64_t> value_{0};
};

using LiveCounters = BasicCounters<Counter>;

}  // namespace ulnet
