#pragma once

/// \file
/// What a peer's request turns into: a key to match, an event, and a response.

#include "lnet/stack.hpp"
#include "wire/lnet_header.hpp"

namespace ulnet::lnet {

[[gnu::always_inline]] inline std::uint32_t requested_length(
    const wire::LnetHeader& request) noexcept {
    return request.type == wire::LnetType::get ? request.length : request.payload_length;
}

[[gnu::always_inline]] inline Key key_of(const wire::LnetHeader& request,
                                         const Peer* source) noexcept {
    return {request.portal,
            request.match_bits,
            request.type == wire::LnetType::get ? Access::get : Access::put,
            request.source_pid,
            request.source,
            source};
}

[[gnu::always_inline]] inline Nid initiator_of(const wire::LnetHeader& request,
                                               const Peer* source) noexcept {
    return source != nullptr ? source->primary->nid : request.source;
}

[[gnu::always_inline]] inline void write_event(Event& event, std::uint64_t user,
                                               const wire::LnetHeader& request, Nid initiator,
                                               InterfaceId interface, Claim claim, Errc status,
                                               bool last) noexcept {
    event.user = user;
    event.peer = initiator;
    event.type = request.type == wire::LnetType::get ? EventType::get : EventType::put;
    event.status = status;
    event.last = last;
    event.maybe_delivered = true;
    event.length = claim.length;
    event.offset = claim.offset;
    event.requested = requested_length(request);
    event.match_bits = request.match_bits;
    event.header_data = request.header_data;
    event.source = request.source;
    event.pid = request.source_pid;
    event.portal = request.portal;
    event.interface = interface;
}

/// The event of a request that is over, for which the queue must have room. It ends the entry if
/// that was only waiting for it.
[[gnu::always_inline]] inline void report_arrival(Portals& portals, MatchEntry& entry,
                                                  const wire::LnetHeader& request, Nid initiator,
                                                  InterfaceId interface, Claim claim,
                                                  Errc status) noexcept {
    const bool last = entry.unlinking && entry.busy == 0;
    write_event(*entry.queue->cursor++, entry.user, request, initiator, interface, claim, status,
                last);
    if (last) portals.destroy(entry);
}

/// The ACK that says that `length` bytes were taken, or the REPLY that brings as many.
[[gnu::always_inline]] inline wire::LnetHeader response_to(const wire::LnetHeader& request,
                                                           std::uint32_t length) noexcept {
    const bool get = request.type == wire::LnetType::get;
    return {.destination = request.source,
            .source = request.destination,
            .destination_pid = request.source_pid,
            .source_pid = lustre_pid,
            .type = get ? wire::LnetType::reply : wire::LnetType::ack,
            .payload_length = get ? length : 0,
            .handle = request.handle,
            .match_bits = get ? 0 : request.match_bits,
            .length = get ? 0 : length};
}

/// One peer's share is all that it could have asked for, and leaves some for the others.
[[gnu::always_inline]] inline bool Responder::can_queue_response(const Path& path) noexcept {
    return stack_.responses.available() &&
           path.responses < stack_.responses.status().capacity / 5 * 4;
}

/// The batch with a slot that waits for this response, or null.
[[gnu::always_inline]] inline Batch* Responder::awaited_batch(wire::Handle handle,
                                                              wire::LnetType response,
                                                              std::uint32_t length) const noexcept {
    const std::uint64_t slot = handle.object_cookie & slot_mask;
    if (slot >= Batch::capacity || handle.interface_cookie != handle.object_cookie) return nullptr;
    Batch* batch = stack_.batches.find_shifted(handle.object_cookie, slot_bits);
    const EventType type = response == wire::LnetType::ack ? EventType::acked : EventType::replied;
    const bool waits = batch != nullptr && batch->stage == lnd::Stage::awaits_response &&
                       batch->type == type && (batch->pending >> slot & 1) != 0 &&
                       length <= batch->lengths[slot];
    return waits ? batch : nullptr;
}

}  // namespace ulnet::lnet
