#pragma once

/// \file
/// What a node says of itself in answer to a ping, and in a push.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <ulnet/nid.hpp>

namespace ulnet::wire {

inline constexpr std::uint32_t ping_ni_status = 0x02, ping_routing_disabled = 0x04,
                               ping_multi_rail = 0x08, ping_discovery = 0x10;

struct PingInterface {
    Nid nid;
    bool up;
};

/// For this many interfaces besides the loopback.
constexpr std::size_t ping_info_size(std::size_t interfaces) noexcept {
    return 16 + 16 * (interfaces + 1);
}

/// A view of valid ping info. Interfaces are numbered from the primary, without the loopback.
struct PingInfo {
    std::uint32_t features;
    std::uint32_t pid;
    std::uint32_t sequence;
    std::uint32_t listed;   ///< How many the sender has.
    std::uint32_t present;  ///< Fewer, if the info was cut.
    const std::byte* entries;
    bool swapped;

    PingInterface operator[](std::uint32_t index) const noexcept;
};

std::optional<PingInfo> decode_ping_info(std::span<const std::byte> bytes) noexcept;

/// Writes and returns `ping_info_size(interfaces.size())` bytes.
std::size_t encode_ping_info(std::uint32_t features, std::uint32_t sequence,
                             std::span<const PingInterface> interfaces, std::byte* out) noexcept;

}  // namespace ulnet::wire
