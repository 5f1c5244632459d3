#pragma once

#include <cstddef>
#include <cstdint>

#include <ulnet/message.hpp>
#include <ulnet/nid.hpp>

#include "wire/bytes.hpp"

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

/// Writes each of `lnet_header_size` bytes once.
inline void encode(const LnetHeader& header, std::byte* out) noexcept {
    constexpr auto order = std::endian::little;
    store(out, header.destination.value, order);
    store(out + 8, header.source.value, order);
    store(out + 16, header.destination_pid, order);
    store(out + 20, header.source_pid, order);
    store(out + 24, static_cast<std::uint32_t>(header.type), order);
    store(out + 28, header.payload_length, order);
    store(out + 32, header.handle.interface_cookie, order);
    store(out + 40, header.handle.object_cookie, order);
    if (header.type == LnetType::put) {
        store(out + 48, header.match_bits, order);
        store(out + 56, header.header_data, std::endian::native);  // Opaque, so never swapped.
        store(out + 64, header.portal, order);
        store(out + 68, header.offset, order);
    } else if (header.type == LnetType::get) {
        store(out + 48, header.match_bits, order);
        store(out + 56, header.portal, order);
        store(out + 60, header.offset, order);
        store(out + 64, std::uint64_t{header.length}, order);
    } else if (header.type == LnetType::ack) {
        store(out + 48, header.match_bits, order);
        store(out + 56, std::uint64_t{header.length}, order);
        store(out + 64, std::uint64_t{0}, order);
    } else {
        std::memset(out + 48, 0, lnet_header_size - 48);
    }
}

/// Reads none of `lnet_header_size` bytes twice.
inline LnetHeader decode_lnet_header(const std::byte* in) noexcept {
    const auto u32 = [in](int at) { return load<std::uint32_t>(in + at, std::endian::little); };
    const auto u64 = [in](int at) { return load<std::uint64_t>(in + at, std::endian::little); };
    LnetHeader header{
        .destination = {u64(0)},
        .source = {u64(8)},
        .destination_pid = u32(16),
        .source_pid = u32(20),
        .type = static_cast<LnetType>(u32(24)),
        .payload_length = u32(28),
        .handle = {u64(32), u64(40)},
    };
    if (header.type == LnetType::put) {
        header.match_bits = u64(48);
        header.header_data = load<std::uint64_t>(in + 56, std::endian::native);
        header.portal = u32(64);
        header.offset = u32(68);
    } else if (header.type == LnetType::get) {
        header.match_bits = u64(48);
        header.portal = u32(56);
        header.offset = u32(60);
        header.length = u32(64);
    } else if (header.type == LnetType::ack) {
        header.match_bits = u64(48);
        header.length = u32(56);
    }
    return header;
}

/// PUT and REPLY.
constexpr bool carries_payload(LnetType type) noexcept {
    return type == LnetType::put || type == LnetType::reply;
}

/// False for an unknown type, an ACK or GET with a payload, or a payload over 1 MiB.
constexpr bool valid(const LnetHeader& header) noexcept {
    return header.type <= LnetType::reply &&
           header.payload_length <= (carries_payload(header.type) ? max_payload : 0);
}

}  // namespace ulnet::wire
