#include "wire/message.hpp"

#include <cassert>
#include <cstring>

#include "wire/bytes.hpp"

namespace ulnet::wire {
namespace {

constexpr std::size_t checksum_offset = 12;
constexpr std::size_t completion_size = 60, agree_size = 52, put_req_size = 128;
constexpr std::size_t put_ack_descriptor = 64, get_req_descriptor = 128, descriptor_head = 8;
constexpr std::size_t short_reject_size = 7;
constexpr std::uint32_t offer_magic = 0x746e6c75;  // "ulnt"

/// Kernels sum plain chars, which are signed on some and unsigned on others.
template <class Char>
[[gnu::cold]] std::uint32_t checksum(const std::byte* in, std::size_t size) noexcept {
    std::uint32_t sum = 0;
    for (std::size_t at = 0; at < size; ++at) {
        const bool in_field = at - checksum_offset < sizeof sum;
        sum = std::rotl(sum, 1) + (in_field ? 0 : static_cast<Char>(in[at]));
    }
    return sum == 0 ? 1 : sum;
}

std::optional<std::endian> order_of(const std::byte* in) noexcept {
    const auto found = load<std::uint32_t>(in, std::endian::native);
    if (found == magic) return std::endian::native;
    if (found == boost::endian::endian_reverse(magic)) return foreign_order;
    return std::nullopt;
}

bool known_version(std::uint16_t version) noexcept {
    return version == version_1 || version == version_2;
}

// Only their issuer interprets cookies, so they are never swapped.
std::uint64_t load_cookie(const std::byte* in) noexcept {
    return load<std::uint64_t>(in, std::endian::native);
}
void store_cookie(std::byte* out, std::uint64_t cookie) noexcept {
    store(out, cookie, std::endian::native);
}

ConnectionParameters load_parameters(const std::byte* in, std::endian order) noexcept {
    return {load<std::uint16_t>(in, order), load<std::uint16_t>(in + 2, order),
            load<std::uint32_t>(in + 4, order)};
}

void store_parameters(std::byte* out, ConnectionParameters parameters, std::endian order) noexcept {
    store(out, parameters.depth, order);
    store(out + 2, parameters.max_fragments, order);
    store(out + 4, parameters.max_message_size, order);
}

void store_fragment(std::byte* out, Fragment fragment, std::endian order) noexcept {
    store(out, fragment.length, order);
    store(out + 4, fragment.address, order);
}

/// Returns the bytes written.
std::size_t store_descriptor(std::byte* out, const Descriptor& descriptor,
                             std::endian order) noexcept {
    assert(descriptor.count <= max_fragments);
    store(out, descriptor.key, order);
    store(out + 4, descriptor.count, order);
    for (std::uint32_t i = 0; i < descriptor.count; ++i) {
        store_fragment(out + descriptor_head + i * fragment_size, descriptor[i], order);
    }
    return descriptor_head + descriptor.count * fragment_size;
}

// Each of the following returns what is wrong, or null.

constexpr const char* too_short = "the message is too short for its type";

const char* load_descriptor(const std::byte* in, std::size_t room, std::endian order,
                            Descriptor& descriptor) noexcept {
    descriptor = {load<std::uint32_t>(in, order), load<std::uint32_t>(in + 4, order),
                  in + descriptor_head, order};
    if (descriptor.count == 0 || descriptor.count > max_fragments) {
        return "the descriptor's fragment count is out of range";
    }
    if (room < descriptor_head + descriptor.count * fragment_size) {
        return "the message is too short for its descriptor";
    }
    return nullptr;
}

[[gnu::always_inline]] inline const char* load_lnet_header(const std::byte* in,
                                                           Message& message) noexcept {
    message.lnet = decode_lnet_header(in + header_size);
    return valid(message.lnet) ? nullptr : "the LNet header is invalid";
}

/// Every type but IMMEDIATE, which is kept apart so that its path is short.
[[gnu::noinline]] const char* load_body(const std::byte* in, std::size_t size,
                                        Message& message) noexcept {
    const std::endian order = message.order;
    switch (message.type) {
        case Type::noop:
            return nullptr;
        case Type::put_req:
            if (size < put_req_size) return too_short;
            message.cookie = load_cookie(in + 120);
            if (const char* fault = load_lnet_header(in, message)) return fault;
            return carries_payload(message.lnet.type) ? nullptr : "a PUT_REQ has no PUT or REPLY";
        case Type::get_req:
            if (size < get_req_descriptor + descriptor_head) return too_short;
            message.cookie = load_cookie(in + 120);
            if (const char* fault = load_lnet_header(in, message)) return fault;
            if (message.lnet.type != LnetType::get) return "a GET_REQ has no GET";
            return load_descriptor(in + get_req_descriptor, size - get_req_descriptor, order,
                                   message.descriptor);
        case Type::put_ack:
            if (size < put_ack_descriptor + descriptor_head) return too_short;
            message.cookie = load_cookie(in + 48);
            message.sink_cookie = load_cookie(in + 56);
            return load_descriptor(in + put_ack_descriptor, size - put_ack_descriptor, order,
                                   message.descriptor);
        case Type::put_nak:
        case Type::put_done:
        case Type::get_done:
            if (size < completion_size) return too_short;
            message.cookie = load_cookie(in + 48);
            message.status = load<std::int32_t>(in + 56, order);
            return nullptr;
        case Type::connreq:
        case Type::connack:
            if (size < connection_message_size) return too_short;
            message.parameters = load_parameters(in + header_size, order);
            return nullptr;
        case Type::agree:
            if (size < agree_size) return too_short;
            message.features = load<std::uint32_t>(in + header_size, order);
            return nullptr;
        default:
            return "the message's type is unknown";
    }
}

template <std::endian order>
[[gnu::always_inline]] inline const char* load_message(std::span<const std::byte> bytes,
                                                       Message& message) noexcept {
    const std::byte* in = bytes.data();
    const std::size_t size = load<std::uint32_t>(in + 8, order);
    const auto sum = load<std::uint32_t>(in + checksum_offset, order);
    message.order = order;
    message.version = load<std::uint16_t>(in + 4, order);
    message.type = static_cast<Type>(in[6]);
    message.credits = static_cast<std::uint8_t>(in[7]);
    message.checksummed = sum != 0;
    message.source = {load<std::uint64_t>(in + 16, order)};
    message.source_stamp = load<std::uint64_t>(in + 24, order);
    message.destination = {load<std::uint64_t>(in + 32, order)};
    message.destination_stamp = load<std::uint64_t>(in + 40, order);

    if (!known_version(message.version)) return "the version is unknown";
    if (size > bytes.size()) return "the message is shorter than its length field";
    if (size < header_size || size > max_message_size) return "the length field is out of range";
    if (sum != 0 && sum != checksum<std::uint8_t>(in, size) &&
        sum != checksum<std::int8_t>(in, size)) {
        return "the checksum is wrong";
    }
    if (message.source == any_nid) return "the source NID is the wildcard";
    if (message.type != Type::immediate) return load_body(in, size, message);

    if (size < immediate_payload_offset) return too_short;
    message.payload = {in + immediate_payload_offset, size - immediate_payload_offset};
    if (const char* fault = load_lnet_header(in, message)) return fault;
    return message.lnet.payload_length <= message.payload.size()
               ? nullptr
               : "the IMMEDIATE is shorter than its LNet header says";
}

[[gnu::cold, gnu::noinline]] const char* load_foreign(std::span<const std::byte> bytes,
                                                      Message& message) noexcept {
    return load_message<foreign_order>(bytes, message);
}

/// Returns the message's length.
[[gnu::always_inline]] inline std::size_t store_body(const Message& message, std::byte* out,
                                                     std::endian order) noexcept {
    if (message.type == Type::immediate) [[likely]] {
        assert(message.payload.size() <= max_immediate);
        encode(message.lnet, out + header_size);
        std::byte* const payload = out + immediate_payload_offset;
        if (!message.payload.empty() && message.payload.data() != payload) {
            std::memcpy(payload, message.payload.data(), message.payload.size());
        }
        return immediate_payload_offset + message.payload.size();
    }
    switch (message.type) {
        case Type::put_req:
        case Type::get_req:
            encode(message.lnet, out + header_size);
            store_cookie(out + 120, message.cookie);
            if (message.type == Type::put_req) return put_req_size;
            return get_req_descriptor +
                   store_descriptor(out + get_req_descriptor, message.descriptor, order);
        case Type::put_ack:
            store_cookie(out + 48, message.cookie);
            store_cookie(out + 56, message.sink_cookie);
            return put_ack_descriptor +
                   store_descriptor(out + put_ack_descriptor, message.descriptor, order);
        case Type::put_nak:
        case Type::put_done:
        case Type::get_done:
            store_cookie(out + 48, message.cookie);
            store(out + 56, message.status, order);
            return completion_size;
        case Type::connreq:
        case Type::connack:
            store_parameters(out + header_size, message.parameters, order);
            return connection_message_size;
        case Type::agree:
            store(out + header_size, message.features, order);
            return agree_size;
        default:
            return header_size;
    }
}

template <std::endian order>
std::size_t store_message(const Message& message, std::byte* out) noexcept {
    store(out, magic, order);
    store(out + 4, message.version, order);
    out[6] = static_cast<std::byte>(message.type);
    out[7] = static_cast<std::byte>(message.credits);
    store(out + 16, message.source.value, order);
    store(out + 24, message.source_stamp, order);
    store(out + 32, message.destination.value, order);
    store(out + 40, message.destination_stamp, order);
    const std::size_t size = store_body(message, out, order);
    store(out + 8, static_cast<std::uint32_t>(size), order);
    store(out + checksum_offset, message.checksummed ? checksum<std::uint8_t>(out, size) : 0,
          order);
    return size;
}

}  // namespace

Fragment Descriptor::operator[](std::uint32_t index) const noexcept {
    assert(index < count);
    const std::byte* entry = entries + index * fragment_size;
    return {load<std::uint32_t>(entry, order), load<std::uint64_t>(entry + 4, order)};
}

Descriptor Descriptor::single(std::uint32_t key, Fragment fragment,
                              std::span<std::byte, fragment_size> storage) noexcept {
    store_fragment(storage.data(), fragment, std::endian::native);
    return {key, 1, storage.data(), std::endian::native};
}

tl::expected<Message, const char*> decode(std::span<const std::byte> bytes) noexcept {
    // One object is returned from every path, so it is built in the caller's storage.
    tl::expected<Message, const char*> result{tl::in_place};
    const char* fault = nullptr;
    if (bytes.size() < header_size) {
        fault = "the message is shorter than a header";
    } else if (const auto order = order_of(bytes.data()); order == std::endian::native) {
        fault = load_message<std::endian::native>(bytes, *result);
    } else {
        fault = order ? load_foreign(bytes, *result) : "the magic is not o2iblnd's";
    }
    if (fault != nullptr) [[unlikely]] {
        result = tl::unexpected<const char*>{fault};
    }
    return result;
}

std::size_t encode(const Message& message, std::byte* out) noexcept {
    return message.order == std::endian::native ? store_message<std::endian::native>(message, out)
                                                : store_message<foreign_order>(message, out);
}

void encode(const Reject& reject, std::byte* out) noexcept {
    std::memset(out, 0, reject_size);
    store(out, magic, reject.order);
    store(out + 4, reject.version, reject.order);
    out[6] = static_cast<std::byte>(reject.reason);
    if (reject.version == version_1) return;
    store(out + 8, reject.incarnation, reject.order);
    store_parameters(out + 16, reject.parameters, reject.order);
}

std::optional<Reject> decode_reject(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() < short_reject_size) return std::nullopt;
    const std::byte* in = bytes.data();
    const auto order = order_of(in);
    if (!order) return std::nullopt;
    Reject reject{.order = *order,
                  .version = load<std::uint16_t>(in + 4, *order),
                  .reason = static_cast<RejectReason>(in[6])};
    if (reject.version == version_1) return reject;
    if (reject.version != version_2 || bytes.size() < reject_size) return std::nullopt;
    reject.incarnation = load<std::uint64_t>(in + 8, *order);
    reject.parameters = load_parameters(in + 16, *order);
    return reject;
}

void encode_offer(std::uint32_t features, std::byte* out) noexcept {
    store(out, offer_magic, std::endian::little);
    store(out + 4, features, std::endian::little);
}

std::uint32_t decode_offer(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() < offer_size ||
        load<std::uint32_t>(bytes.data(), std::endian::little) != offer_magic) {
        return 0;
    }
    return load<std::uint32_t>(bytes.data() + 4, std::endian::little);
}

}  // namespace ulnet::wire
