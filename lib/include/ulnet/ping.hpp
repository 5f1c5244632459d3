#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>

namespace ulnet {

/// A ping is a Get of this portal and these match bits. Every LNet node answers it.
inline constexpr std::uint8_t ping_portal = 0;
inline constexpr std::uint64_t ping_match_bits = std::uint64_t{1} << 63;

struct PingReply {
    struct Interface {
        Nid nid;
        bool up;
    };
    std::vector<Interface> interfaces;  ///< The primary first, without the loopback.
    std::uint32_t pid = 0;
    bool multi_rail = false;
    bool discovery = false;
    bool router = false;
    bool complete = true;  ///< False if the peer has more interfaces than the sink had room for.
};

/// Reads the bytes that a ping fetched.
ULNET_API Result<PingReply> parse_ping_reply(std::span<const std::byte> bytes);

}  // namespace ulnet
