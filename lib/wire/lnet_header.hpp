#pragma once

#include <cstddef>
#include <cstdint>

#include <ulnet/nid.hpp>

namespace ulnet::wire {

inline constexpr std::size_t lnet_header_size = 72;

/// Any other value can arrive too.
enum class LnetType : std::uint32_t { ack = 0, put = 1, get = 2, reply = 3 };

/// Means something only to the node that issued it; others echo it.
struct Handle {
    std::uint64_t interface_cookie;
    std::uint64_t object_cookie;

    friend bool operator==(const Handle&, const Handle&) = default;
};

inline constexpr Handle no_ack{~std::uint64_t{0}, ~std::uint64_t{0}};

/// Fields that the type does not use are 0 after decoding, and ignored in encoding.
struct LnetHeader {
    Nid destination;
    Nid source;
    std::uint32_t destination_pid;
    std::uint32_t source_pid;
    LnetType type;
    std::uint32_t payload_length;
    Handle handle;
    std::uint64_t match_bits;   ///< ACK, PUT, GET.
    std::uint64_t header_data;  ///< PUT.
    std::uint32_t portal;       ///< PUT, GET.
    std::uint32_t offset;       ///< PUT, GET.
    std::uint32_t length;       ///< ACK: the bytes taken. GET: the sink's length.

    friend bool operator==(const LnetHeader&, const LnetHeader&) = default;
};

/// Both work on `lnet_header_size` bytes, and read or write each once.
void encode(const LnetHeader& header, std::byte* out) noexcept;
LnetHeader decode_lnet_header(const std::byte* in) noexcept;

/// False for an unknown type, an ACK or GET with a payload, or a payload over 1 MiB.
bool valid(const LnetHeader& header) noexcept;

}  // namespace ulnet::wire
