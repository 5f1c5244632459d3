#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <ulnet/driver.hpp>

namespace ulnet::lnd {

/// A node's registered memory. Management writes it; shards read it without waiting.
class Regions {
public:
    static constexpr unsigned capacity = 1024;
    using Keys = std::array<driver::MemoryKey, max_interfaces>;

    explicit Regions(std::span<const std::byte> heap)
        : heap_{heap}, bounds_{std::make_unique<Bounds[]>(capacity)} {}

    bool in_heap(const std::byte* data, std::size_t length) const noexcept {
        const std::uintptr_t offset = address(data) - address(heap_.data());
        return offset <= heap_.size() && length <= heap_.size() - offset;
    }

    /// The region that holds all of the bytes. `hint` is the caller's, and remembers the last.
    std::optional<unsigned> find(const std::byte* data, std::size_t length,
                                 unsigned& hint) const noexcept {
        if (holds(hint, data, length)) return hint;
        const unsigned limit = limit_.load(std::memory_order_acquire);
        for (unsigned region = 0; region < limit; ++region) {
            if (holds(region, data, length)) return hint = region;
        }
        return std::nullopt;
    }

    /// By device. They stay at one address for good.
    Keys& keys(unsigned region) const noexcept { return *keys_[region]; }

    // For management.

    /// A region that is not in use, whose keys can be filled in before it is published.
    std::optional<unsigned> vacancy() {
        for (unsigned region = 0; region < capacity; ++region) {
            if (!bytes(region).empty()) continue;
            if (!keys_[region]) keys_[region] = std::make_unique<Keys>();
            return region;
        }
        return std::nullopt;
    }

    void publish(unsigned region, std::span<std::byte> memory) noexcept {
        bounds_[region].data.store(memory.data(), std::memory_order_release);
        bounds_[region].size.store(memory.size(), std::memory_order_release);
        if (region >= limit()) limit_.store(region + 1, std::memory_order_release);
    }

    void withdraw(unsigned region) noexcept { bounds_[region].size.store(0); }
    unsigned limit() const noexcept { return limit_.load(std::memory_order_relaxed); }
    /// Empty if the region is not in use.
    std::span<std::byte> bytes(unsigned region) const noexcept {
        return {bounds_[region].data.load(), bounds_[region].size.load()};
    }

private:
    struct Bounds {
        std::atomic<std::byte*> data{nullptr};
        std::atomic<std::size_t> size{0};
    };

    static std::uintptr_t address(const std::byte* data) noexcept {
        return reinterpret_cast<std::uintptr_t>(data);
    }

    bool holds(unsigned region, const std::byte* data, std::size_t length) const noexcept {
        const Bounds& bounds = bounds_[region];
        const std::size_t size = bounds.size.load(std::memory_order_acquire);
        const std::uintptr_t offset =
            address(data) - address(bounds.data.load(std::memory_order_acquire));
        // The second look catches a region that was reused between the two loads.
        return offset < size && length <= size - offset &&
               size == bounds.size.load(std::memory_order_acquire);
    }

    std::span<const std::byte> heap_;
    std::unique_ptr<Bounds[]> bounds_;
    std::array<std::unique_ptr<Keys>, capacity> keys_;
    std::atomic<unsigned> limit_{0};
};

}  // namespace ulnet::lnd
