#include "traffic/slots.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fmt/core.h>
#include <boost/align/align_up.hpp>
#include <boost/endian/conversion.hpp>

namespace ulnet::traffic {
namespace {

constexpr std::size_t cold_bytes = std::size_t{64} << 20;
constexpr std::size_t max_slots = 65536;
constexpr std::byte guard_value{0xa5};

/// The words of a message's pattern, in the order of their bytes on the wire.
class PatternWords {
public:
    PatternWords(std::uint64_t seed, std::uint64_t message) noexcept
        : word_{(seed + message) * 0xbf58476d1ce4e5b9} {}

    std::uint64_t next() noexcept {
        word_ += 0x9e3779b97f4a7c15;
        return boost::endian::native_to_little(word_ ^ word_ >> 29);
    }

private:
    std::uint64_t word_;
};

}  // namespace

Layout::Layout(const Workload& workload) : sizes_{workload.sizes} {
    const std::uint32_t guard = workload.verify ? guard_bytes : 0;
    const std::uint32_t largest = *std::max_element(sizes_.begin(), sizes_.end());
    lead_ = guard + workload.offset;
    stride_ = boost::alignment::align_up(std::max(lead_ + largest + guard, 1U), 64);
    if (workload.cold) slots_ = std::min(cold_bytes / stride_, max_slots);
    if (workload.verify) slots_ = std::max(slots_, workload.depth);
}

std::size_t Layout::period() const noexcept { return std::lcm(slots_, sizes_.size()); }

std::uint64_t Layout::bytes_before(std::uint64_t message) const noexcept {
    const auto sum = [&](std::size_t count) {
        return std::accumulate(sizes_.begin(), sizes_.begin() + count, std::uint64_t{0});
    };
    return message / sizes_.size() * sum(sizes_.size()) + sum(message % sizes_.size());
}

void write_pattern(std::span<std::byte> payload, std::uint64_t seed,
                   std::uint64_t message) noexcept {
    PatternWords words{seed, message};
    std::size_t at = 0;
    for (; at + 8 <= payload.size(); at += 8) {
        const std::uint64_t word = words.next();
        std::memcpy(payload.data() + at, &word, 8);
    }
    const std::uint64_t last = words.next();
    std::memcpy(payload.data() + at, &last, payload.size() % 8);
}

void write_guards(std::span<std::byte> payload) noexcept {
    std::fill_n(payload.data() - Layout::guard_bytes, Layout::guard_bytes, guard_value);
    std::fill_n(payload.data() + payload.size(), Layout::guard_bytes, guard_value);
}

std::optional<std::ptrdiff_t> find_damage(std::span<const std::byte> payload, std::uint64_t seed,
                                          std::uint64_t message) noexcept {
    PatternWords words{seed, message};
    for (std::size_t at = 0; at < payload.size(); at += 8) {
        const auto word = std::bit_cast<std::array<std::byte, 8>>(words.next());
        const std::size_t left = payload.size() - at;
        if (left >= 8 && std::memcmp(payload.data() + at, word.data(), 8) == 0) continue;
        for (std::size_t i = 0; i < std::min<std::size_t>(left, 8); ++i) {
            if (payload[at + i] != word[i]) return at + i;
        }
    }
    const auto size = static_cast<std::ptrdiff_t>(payload.size());
    for (std::ptrdiff_t i = 0; i < Layout::guard_bytes; ++i) {
        if (payload.data()[-1 - i] != guard_value) return -1 - i;
        if (payload.data()[size + i] != guard_value) return size + i;
    }
    return std::nullopt;
}

Result<Slots> Slots::make(Node& node, const Workload& workload) {
    Slots slots{workload};
    const std::size_t bytes = slots.layout_.bytes();
    if (workload.user_memory) {
        constexpr std::size_t page = 4096;
        slots.user_memory_.reset(static_cast<std::byte*>(
            std::aligned_alloc(page, boost::alignment::align_up(bytes, page))));
        if (!slots.user_memory_) {
            return fail(Errc::out_of_memory, fmt::format("cannot allocate {} bytes", bytes));
        }
    }
    auto region = workload.user_memory ? node.register_memory({slots.user_memory_.get(), bytes})
                                       : node.allocate(bytes);
    if (!region) return fail(region.error());
    slots.region_ = std::move(*region);
    std::memset(slots.region_.data(), 0x5a, bytes);
    return slots;
}

}  // namespace ulnet::traffic
