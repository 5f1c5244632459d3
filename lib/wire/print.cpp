// Messages as text, for traces.

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>

#include "wire/message.hpp"

namespace ulnet::wire {
namespace {

/// Leaves `out` at the NUL that ends what it wrote.
[[gnu::format(printf, 2, 3)]] void append(std::span<char>& out, const char* format, ...) noexcept {
    if (out.empty()) return;
    std::va_list arguments;
    va_start(arguments, format);
    const int length = std::vsnprintf(out.data(), out.size(), format, arguments);
    va_end(arguments);
    out = out.subspan(std::min<std::size_t>(length, out.size() - 1));
}

void append_lnet_header(std::span<char>& out, const LnetHeader& header) noexcept {
    append(out, "%s %s -> %s", name(header.type), NidText{header.source}.c_str(),
           NidText{header.destination}.c_str());
    if (header.type == LnetType::put || header.type == LnetType::get) {
        append(out, " portal %u offset %u", header.portal, header.offset);
    }
    if (header.type != LnetType::reply) append(out, " match 0x%" PRIx64, header.match_bits);
    append(out, " length %u", carries_payload(header.type) ? header.payload_length : header.length);
    if (header.type == LnetType::put && header.handle != no_ack) append(out, " ack");
}

void append_descriptor(std::span<char>& out, const Descriptor& descriptor) noexcept {
    std::uint64_t total = 0;
    for (std::uint32_t i = 0; i < descriptor.count; ++i) total += descriptor[i].length;
    append(out, " key 0x%x fragments %u bytes %" PRIu64, descriptor.key, descriptor.count, total);
}

}  // namespace

const char* name(Type type) noexcept {
    switch (type) {
        case Type::connreq:
            return "CONNREQ";
        case Type::connack:
            return "CONNACK";
        case Type::noop:
            return "NOOP";
        case Type::immediate:
            return "IMMEDIATE";
        case Type::put_req:
            return "PUT_REQ";
        case Type::put_nak:
            return "PUT_NAK";
        case Type::put_ack:
            return "PUT_ACK";
        case Type::put_done:
            return "PUT_DONE";
        case Type::get_req:
            return "GET_REQ";
        case Type::get_done:
            return "GET_DONE";
        case Type::agree:
            return "AGREE";
    }
    return "UNKNOWN";
}

const char* name(LnetType type) noexcept {
    switch (type) {
        case LnetType::ack:
            return "ACK";
        case LnetType::put:
            return "PUT";
        case LnetType::get:
            return "GET";
        case LnetType::reply:
            return "REPLY";
    }
    return "UNKNOWN";
}

const char* name(RejectReason reason) noexcept {
    switch (reason) {
        case RejectReason::race:
            return "CONN_RACE";
        case RejectReason::no_resources:
            return "NO_RESOURCES";
        case RejectReason::fatal:
            return "FATAL";
        case RejectReason::incompatible:
            return "CONN_UNCOMPAT";
        case RejectReason::stale:
            return "CONN_STALE";
        case RejectReason::fragments:
            return "RDMA_FRAGS";
        case RejectReason::queue_depth:
            return "MSG_QUEUE_SIZE";
        case RejectReason::invalid_service:
            return "INVALID_SRV_ID";
        case RejectReason::early:
            return "EARLY";
    }
    return "UNKNOWN";
}

void print(const LnetHeader& header, std::span<char> out) noexcept {
    append_lnet_header(out, header);
}

void print(const Message& message, std::span<char> out) noexcept {
    append(out, "%s credits %u", name(message.type), message.credits);
    switch (message.type) {
        case Type::connreq:
        case Type::connack:
            append(out, " version %u depth %u fragments %u", message.version - version_1 + 1,
                   message.parameters.depth, message.parameters.max_fragments);
            break;
        case Type::agree:
            append(out, " features 0x%x", message.features);
            break;
        case Type::put_req:
        case Type::get_req:
            append(out, " cookie 0x%" PRIx64, message.cookie);
            if (message.type == Type::get_req) append_descriptor(out, message.descriptor);
            [[fallthrough]];
        case Type::immediate:
            append(out, ": ");
            append_lnet_header(out, message.lnet);
            break;
        case Type::put_ack:
            append(out, " cookie 0x%" PRIx64 " sink cookie 0x%" PRIx64, message.cookie,
                   message.sink_cookie);
            append_descriptor(out, message.descriptor);
            break;
        case Type::put_nak:
        case Type::put_done:
        case Type::get_done:
            append(out, " cookie 0x%" PRIx64 " status %d", message.cookie, message.status);
            break;
        case Type::noop:
            break;
    }
}

}  // namespace ulnet::wire
