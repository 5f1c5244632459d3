#pragma once

/// \file
/// ulnet's packed frame: an 8-byte header, then records, each one LNet message with a short
/// header. Only nodes of one byte order agree to it, so fields are in host order.
///
///     frame   0:4 magic   4:1 credits   5:3 zero
///     record  0:4 length (bits 0-20), type (21-22), wants an ACK (23), lent (24), portal (26-31)
///             4:4 offset   8:8 match bits   16:8 a PUT's header data, or else the handle
///             then the handle, if it wants an ACK; then a loan, or the payload padded to 8 bytes
///
/// The NIDs are the connection's and both PIDs are Lustre's. A handle stands for one whose two
/// halves are equal, as all that ulnet issues are.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/copy.hpp"
#include "wire/lnet_header.hpp"

namespace ulnet::wire {

inline constexpr std::uint32_t packed_magic = 0x6b706c75;
inline constexpr std::uint32_t packed_header_size = 8;

template <class T>
[[gnu::always_inline]] inline T load_native(const std::byte* in) noexcept {
    T value;
    std::memcpy(&value, in, sizeof value);
    return value;
}

/// For what is checked and then used. The sender can still write there, so the compiler must not
/// fetch it a second time.
template <class T>
[[gnu::always_inline]] inline T load_once(const std::byte* in) noexcept {
    auto value = load_native<T>(in);
    asm("" : "+r"(value));
    return value;
}

template <class T>
[[gnu::always_inline]] inline void store_native(std::byte* out, T value) noexcept {
    std::memcpy(out, &value, sizeof value);
}

inline bool is_packed(const std::byte* frame, std::uint32_t length) noexcept {
    return length >= packed_header_size && load_native<std::uint32_t>(frame) == packed_magic;
}

inline std::uint8_t packed_credits(const std::byte* frame) noexcept {
    return load_native<std::uint8_t>(frame + 4);
}

inline void write_packed_header(std::byte* frame, std::uint8_t credits) noexcept {
    store_native(frame, packed_magic);
    store_native(frame + 4, std::uint32_t{0});
    store_native(frame + 4, credits);
}

struct Record {
    static constexpr std::uint32_t fixed_size = 24;
    static constexpr std::uint32_t length_mask = (1U << 21) - 1;
    static constexpr unsigned type_shift = 21, portal_shift = 26;
    static constexpr std::uint32_t ack_flag = 1U << 23, lent_flag = 1U << 24;
    static constexpr std::uint32_t form_mask = ((1U << portal_shift) - 1) & ~length_mask;

    std::uint32_t control;
    std::uint32_t offset;
    std::uint64_t match_bits;
    std::uint64_t header_data;
    std::uint64_t handle;

    /// To be ORed with the length, and with flags.
    static constexpr std::uint32_t control_of(LnetType type, unsigned portal) noexcept {
        return static_cast<std::uint32_t>(type) << type_shift | portal << portal_shift;
    }
    static constexpr std::uint32_t padded(std::uint32_t length) noexcept {
        return (length + 7) & ~7U;
    }

    /// Of a PUT's or REPLY's payload, of a GET's sink, or of what an ACK says was taken.
    constexpr std::uint32_t length() const noexcept { return control & length_mask; }
    constexpr LnetType type() const noexcept {
        return static_cast<LnetType>(control >> type_shift & 3);
    }
    constexpr std::uint8_t portal() const noexcept { return control >> portal_shift; }
    constexpr bool wants_ack() const noexcept { return (control & ack_flag) != 0; }
    constexpr bool lent() const noexcept { return (control & lent_flag) != 0; }
    constexpr std::uint32_t payload_length() const noexcept {
        return type() == LnetType::put || type() == LnetType::reply ? length() : 0;
    }
    /// Where the payload or the loan is.
    constexpr std::uint32_t body_offset() const noexcept {
        return fixed_size + (wants_ack() ? 8 : 0);
    }
    constexpr std::uint32_t size() const noexcept {
        return body_offset() + (lent() ? 8 : padded(payload_length()));
    }
};

/// Reads the fixed part, once. A PUT's handle follows it: see `read_ack_handle`.
[[gnu::always_inline]] inline Record read_record(const std::byte* in) noexcept {
    const auto head = load_once<std::uint32_t>(in), offset = load_once<std::uint32_t>(in + 4);
    const auto last = load_once<std::uint64_t>(in + 16);
    return {head, offset, load_native<std::uint64_t>(in + 8), last, last};
}

inline std::uint64_t read_ack_handle(const std::byte* in) noexcept {
    return load_native<std::uint64_t>(in + Record::fixed_size);
}

/// Writes all but the body, and zeroes the body's padding. `type` and `wants_ack` are the
/// record's own, given apart for a caller that knows them when it is compiled.
[[gnu::always_inline]] inline void write_record(std::byte* out, const Record& record, LnetType type,
                                                bool wants_ack, std::size_t size) noexcept {
    store_native(out + size - 8, std::uint64_t{0});
    store_native(out, record.control);
    store_native(out + 4, record.offset);
    store_native(out + 8, record.match_bits);
    store_native(out + 16, type == LnetType::put ? record.header_data : record.handle);
    if (wants_ack) store_native(out + Record::fixed_size, record.handle);
}

/// Whether a record can say all that `header` does, on a connection between these NIDs.
inline bool fits_record(const LnetHeader& header, Nid local, Nid remote) noexcept {
    return header.source == local && header.destination == remote &&
           header.source_pid == lustre_pid && header.destination_pid == lustre_pid &&
           header.handle.interface_cookie == header.handle.object_cookie;
}

[[gnu::always_inline]] inline Record to_record(const LnetHeader& header) noexcept {
    const bool acked = header.type == LnetType::put && header.handle != no_ack;
    const std::uint32_t length = (header.payload_length | header.length) & Record::length_mask;
    return {
        Record::control_of(header.type, header.portal) | length | (acked ? Record::ack_flag : 0),
        header.offset, header.match_bits, header.header_data, header.handle.object_cookie};
}

/// `type` and `wants_ack` are as for `write_record`.
[[gnu::always_inline]] inline LnetHeader to_header(const Record& record, LnetType type,
                                                   bool wants_ack, Nid source,
                                                   Nid destination) noexcept {
    const bool put = type == LnetType::put;
    return {.destination = destination,
            .source = source,
            .destination_pid = lustre_pid,
            .source_pid = lustre_pid,
            .type = type,
            .payload_length = carries_payload(type) ? record.length() : 0,
            .handle = put && !wants_ack ? no_ack : Handle{record.handle, record.handle},
            .match_bits = record.match_bits,
            .header_data = put ? record.header_data : 0,
            .portal = record.portal(),
            .offset = record.offset,
            .length = carries_payload(type) ? 0 : record.length()};
}

}  // namespace ulnet::wire
