#pragma once

#include <cstdlib>
#include <memory>
#include <optional>

#include "traffic/traffic.hpp"

namespace ulnet::traffic {

/// Where each message of a workload lies in a buffer. Both ends work out the same.
class Layout {
public:
    static constexpr std::uint32_t guard_bytes = 64;
    static constexpr std::size_t max_bytes = std::size_t{1} << 30;

    explicit Layout(const Workload& workload);

    std::uint32_t slots() const noexcept { return slots_; }
    std::size_t bytes() const noexcept { return std::size_t{slots_} * stride_; }
    /// After this many messages, slots and sizes both begin again.
    std::size_t period() const noexcept;

    std::uint32_t slot_of(std::uint64_t message) const noexcept { return message % slots_; }
    std::uint32_t slot_at(std::uint32_t offset) const noexcept { return offset / stride_; }
    std::uint32_t offset_of(std::uint64_t message) const noexcept {
        return slot_of(message) * stride_ + lead_;
    }
    std::uint32_t size_of(std::uint64_t message) const noexcept {
        return sizes_[message % sizes_.size()];
    }
    /// The payload bytes of all messages before this one.
    std::uint64_t bytes_before(std::uint64_t message) const noexcept;

private:
    std::vector<std::uint32_t> sizes_;
    std::uint32_t lead_, stride_, slots_ = 1;
};

/// Writes bytes that depend on the seed, the message and their position.
void write_pattern(std::span<std::byte> payload, std::uint64_t seed,
                   std::uint64_t message) noexcept;
/// Writes the guards that lie on either side of `payload`.
void write_guards(std::span<std::byte> payload) noexcept;
/// The position of the first byte that is wrong. It is outside the payload for a guard.
std::optional<std::ptrdiff_t> find_damage(std::span<const std::byte> payload, std::uint64_t seed,
                                          std::uint64_t message) noexcept;

/// One side's memory for a Layout, with every page touched.
class Slots {
public:
    static Result<Slots> make(Node& node, const Workload& workload);

    const Layout& layout() const noexcept { return layout_; }
    std::span<std::byte> all() const noexcept { return region_.bytes(); }
    std::span<std::byte> payload(std::uint64_t message) const noexcept {
        return all().subspan(layout_.offset_of(message), layout_.size_of(message));
    }

private:
    struct Free {
        void operator()(std::byte* memory) const noexcept { std::free(memory); }
    };

    explicit Slots(const Workload& workload) : layout_{workload} {}

    Layout layout_;
    std::unique_ptr<std::byte, Free> user_memory_;
    Region region_;
};

}  // namespace ulnet::traffic
