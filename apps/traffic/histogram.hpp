#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace ulnet::traffic {

/// A number that one thread changes and any may read, at the cost of a plain one.
class Published {
public:
    std::uint64_t get() const noexcept { return value_.load(std::memory_order_relaxed); }
    void set(std::uint64_t value) noexcept { value_.store(value, std::memory_order_relaxed); }
    void add(std::uint64_t amount) noexcept { set(get() + amount); }

private:
    std::atomic<std::uint64_t> value_{0};
};

/// Times in nanoseconds: exact below 128, and within 1% above.
struct Histogram {
    static constexpr unsigned precision_bits = 6;
    static constexpr unsigned range_bits = 42;
    static constexpr std::size_t bucket_count = (range_bits - precision_bits + 1) << precision_bits;

    static constexpr std::size_t bucket_of(std::uint64_t ns) noexcept {
        ns = std::min(ns, (std::uint64_t{1} << range_bits) - 1);
        const unsigned shift = std::bit_width(ns >> (precision_bits + 1));
        return (std::size_t{shift} << precision_bits) + (ns >> shift);
    }

    std::vector<std::uint64_t> buckets;  ///< `bucket_count` of them, or none.
    std::uint64_t count = 0, sum = 0, max = 0;

    bool empty() const noexcept { return count == 0; }
    double mean() const noexcept;
    /// The time that `share` (0 to 1) of the samples do not exceed.
    std::uint64_t percentile(double share) const noexcept;
    void merge(const Histogram& other);
    /// The samples added since `earlier`, a reading of the same source.
    Histogram since(const Histogram& earlier) const;
};

/// A Histogram that one thread fills while others read it.
class LiveHistogram {
public:
    void record(std::chrono::nanoseconds time) noexcept {
        const auto ns = static_cast<std::uint64_t>(std::max<std::int64_t>(time.count(), 0));
        buckets_[Histogram::bucket_of(ns)].add(1);
        sum_.add(ns);
        if (ns > max_.get()) max_.set(ns);
    }
    Histogram read() const;

private:
    Published sum_, max_;
    std::array<Published, Histogram::bucket_count> buckets_;
};

}  // namespace ulnet::traffic
