#pragma once

/// \file
/// o2iblnd's messages, in both versions and byte orders.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <tl/expected.hpp>

#include "wire/lnet_header.hpp"

namespace ulnet::wire {

inline constexpr std::uint32_t magic = 0x0be91b91;
inline constexpr std::uint16_t version_1 = 0x11, version_2 = 0x12;
inline constexpr std::size_t max_message_size = 4096;
inline constexpr std::size_t header_size = 48;
inline constexpr std::size_t immediate_payload_offset = header_size + lnet_header_size;
inline constexpr std::size_t max_immediate = max_message_size - immediate_payload_offset;
inline constexpr std::size_t connection_message_size = 56, reject_size = 24;
inline constexpr std::size_t fragment_size = 12;
inline constexpr unsigned max_fragments = 257;

enum class Type : std::uint8_t {
    connreq = 0xc0,
    connack = 0xc1,
    noop = 0xd0,
    immediate = 0xd1,
    put_req = 0xd2,
    put_nak = 0xd3,
    put_ack = 0xd4,
    put_done = 0xd5,
    get_req = 0xd6,
    get_done = 0xd7,
    agree = 0xe0,  ///< ulnet's own: 4 bytes at offset 48 name the features that the dialler chose.
};

/// Bits of a CONNREQ's credits byte, which kernels ignore.
inline constexpr std::uint8_t knows_win_wish = 0x01, win_wish = 0x02, offers_extensions = 0x80;

/// Features of ulnet's extension.
inline constexpr std::uint32_t feature_packing = 1, feature_lending = 2;

struct ConnectionParameters {
    std::uint16_t depth;
    std::uint16_t max_fragments;
    std::uint32_t max_message_size;
};

struct Fragment {
    std::uint32_t length;
    std::uint64_t address;
};

/// A view of a sink's fragments as they lie in a message.
struct Descriptor {
    std::uint32_t key;
    std::uint32_t count;
    const std::byte* entries;  ///< `count * fragment_size` bytes.
    std::endian order;

    Fragment operator[](std::uint32_t index) const noexcept;
    /// A descriptor of one fragment, whose entry is kept in `storage`.
    static Descriptor single(std::uint32_t key, Fragment fragment,
                             std::span<std::byte, fragment_size> storage) noexcept;
};

/// Only the fields of its type mean anything.
struct Message {
    std::endian order = std::endian::native;
    std::uint16_t version = version_2;
    Type type = Type::noop;
    std::uint8_t credits = 0;
    bool checksummed = false;
    Nid source;
    std::uint64_t source_stamp = 0;
    Nid destination;
    std::uint64_t destination_stamp = 0;

    ConnectionParameters parameters{};   ///< CONNREQ, CONNACK.
    std::uint32_t features = 0;          ///< AGREE.
    LnetHeader lnet{};                   ///< IMMEDIATE, PUT_REQ, GET_REQ.
    std::span<const std::byte> payload;  ///< IMMEDIATE: all that follows the LNet header.
    std::uint64_t cookie = 0;            ///< Every rendezvous message. PUT_ACK: the source's.
    std::uint64_t sink_cookie = 0;       ///< PUT_ACK.
    std::int32_t status = 0;             ///< PUT_NAK, PUT_DONE, GET_DONE.
    Descriptor descriptor{};             ///< PUT_ACK, GET_REQ.
};

/// Makes every check that needs no connection; the error is a phrase for a log. The fixed fields
/// are read once, so `bytes` may be changing. `payload` and `descriptor` point into them.
/// An LNet header is `valid` and of a type that its message can carry, and an IMMEDIATE holds at
/// least its `payload_length`.
tl::expected<Message, const char*> decode(std::span<const std::byte> bytes) noexcept;

/// Returns the length. `out` must have room, which `max_message_size` always is. A payload that
/// already lies at `out + immediate_payload_offset` is not copied.
std::size_t encode(const Message& message, std::byte* out) noexcept;

enum class RejectReason : std::uint8_t {
    race = 1,
    no_resources = 2,
    fatal = 3,
    incompatible = 4,
    stale = 5,
    fragments = 6,
    queue_depth = 7,
    invalid_service = 8,
    early = 9,
};

struct Reject {
    std::endian order = std::endian::native;
    std::uint16_t version = version_2;
    RejectReason reason = RejectReason::fatal;
    std::uint64_t incarnation = 0;  ///< This and the parameters are 0 in version 1.
    ConnectionParameters parameters{};
};

/// Writes `reject_size` bytes.
void encode(const Reject& reject, std::byte* out) noexcept;
/// Nothing for an unknown magic or version, or too few bytes.
std::optional<Reject> decode_reject(std::span<const std::byte> bytes) noexcept;

/// What follows a CONNACK when the CONNREQ offered extensions: a magic and the features on offer.
inline constexpr std::size_t offer_size = 8;
void encode_offer(std::uint32_t features, std::byte* out) noexcept;
/// 0 if `bytes`, which start where the CONNACK ends, hold no offer.
std::uint32_t decode_offer(std::span<const std::byte> bytes) noexcept;

const char* name(Type type) noexcept;
const char* name(LnetType type) noexcept;
const char* name(RejectReason reason) noexcept;

/// One line for a trace, cut to fit and ended with a NUL. Nothing is allocated.
void print(const Message& message, std::span<char> out) noexcept;
void print(const LnetHeader& header, std::span<char> out) noexcept;

}  // namespace ulnet::wire
