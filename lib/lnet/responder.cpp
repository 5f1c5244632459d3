// Messages that come whole, in a frame of their own or as records of a packed one.

#include "lnet/responder.hpp"

#include <ulnet/ping.hpp>

#include "lnet/arrival.hpp"
#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using lnd::Taken;
using wire::LnetHeader;
using wire::LnetType;
using wire::Record;

/// Copies a payload. It is worthless if its lender gave up meanwhile.
[[gnu::always_inline]] inline Errc fetch(std::byte* to, const std::byte* payload,
                                         std::uint32_t length, driver::Lane* lender) noexcept {
    copy_payload(to, payload, length);
    return lender == nullptr || lender->lender_alive() ? Errc::ok : Errc::disconnected;
}

[[gnu::always_inline]] inline MatchEntry* entry_for(Portals& portals, const LnetHeader& request,
                                                    const Peer* source) noexcept {
    return request.portal < portal_count ? portals.find(key_of(request, source)) : nullptr;
}

/// A lent PUT that wants an ACK starts to await it only once the peer has released its frame.
bool has_requests_out(const Path& path) noexcept {
    const auto expects_response = [](const lnd::Carried& each) {
        return each.is_transfer && static_cast<const lnd::Transfer&>(each).expects_response;
    };
    return !path.awaiting.empty() ||
           std::ranges::any_of(path.connections, [&](const lnd::Connection& connection) {
               return std::ranges::any_of(connection.in_flight, expects_response);
           });
}

}  // namespace

Responder::Screening Responder::screen(const Path& path, const LnetHeader& header) const noexcept {
    if (header.destination != path.local) {
        const bool misdirected = header.destination.net() == path.local.net() ||
                                 stack_.rails.is_local(header.destination);
        return misdirected ? Screening::malformed : Screening::drop;
    }
    const bool routed = header.source.net() != path.local.net();
    const bool refused = routed && stack_.global.drop_asym_route &&
                         !stack_.routes.leads_to(header.source.net(), *path.peer);
    return refused || header.source == any_nid ? Screening::drop : Screening::deliver;
}

const Peer* Responder::source_of(const Path& path, const LnetHeader& header) const noexcept {
    return header.source == path.remote ? path.peer : stack_.peers.find(header.source);
}

Taken Responder::drop(std::uint32_t length) noexcept {
    ++stack_.counters.drop_count;
    stack_.counters.drop_length += length;
    return Taken::yes;
}

[[gnu::always_inline]] inline bool Responder::respond_at_once(Path& path,
                                                              const LnetHeader& response,
                                                              const std::byte* data) noexcept {
    return wire::fits_record(response, path.local, path.remote) &&
           stack_.engine.send_copy(path, wire::to_record(response), data);
}

/// Whether to leave a request in its frame until its answer can go straight into one, which costs
/// a tenth of queueing that. Two nodes that both did so would wait for each other, so one that has
/// requests of its own out does only if its NID is the lower. The time limit covers the rest.
bool Responder::waits_for_credit(Path& path, std::uint32_t length) noexcept {
    const auto may_answer = [](const lnd::Connection& each) {
        return !each.packed || each.can_request();
    };
    // Copying a longer one takes more time than queueing it.
    constexpr std::uint32_t longest = 16 * 1024;
    const bool copied = length <= wire::max_immediate;
    if (!path.connected() || (!copied && (length > longest || !path.connections.front().lends())) ||
        path.takes(Record::fixed_size +
                   (copied ? Record::padded(length) : sizeof(std::uint64_t))) ||
        std::ranges::any_of(path.connections, may_answer) || !path.backlog.empty() ||
        (path.local >= path.remote && has_requests_out(path))) {
        return false;
    }
    return path.answer_wait.observe(true, path.received, stack_.now()) <
           std::chrono::milliseconds{1};
}

void Responder::queue_response(Path& path, Operation& operation, LnetHeader response,
                               std::byte* data) noexcept {
    operation.header = response;
    operation.data = data;
    operation.length = response.payload_length;
    operation.peer = operation.queue != nullptr ? operation.peer : response.destination;
    operation.is_response = true;
    ++path.responses;
    Timers::stop(operation);
    stack_.timers.start(operation, stack_.global.transaction_timeout * 1000);
    stack_.engine.send(path, operation);
}

void Responder::queue_reply(Path& path, Message message, MatchEntry& entry, Claim claim) noexcept {
    Operation& arrival = *stack_.responses.make();
    remember(arrival, path, message.header, message.peer);
    assign(arrival, entry, claim);
    queue_response(path, arrival, response_to(message.header, claim.length),
                   entry.data + claim.offset);
}

[[gnu::noinline]] Taken Responder::take_unmatched(Path& path, Message message) noexcept {
    const LnetHeader& header = message.header;
    const bool get = header.type == LnetType::get;
    if (header.portal != ping_portal || header.match_bits != ping_match_bits) {
        const bool waits = !get && header.portal < portal_count && is_lazy(header.portal);
        return waits ? keep_waiting(path, message) : drop(header.payload_length);
    }
    if (!can_queue_response(path)) return Taken::later;
    std::span<std::byte> reply;
    if (get) {
        reply = stack_.discovery.info_for(header.source.net());
        if (header.offset > reply.size()) return drop(0);
        reply = reply.subspan(header.offset);
        reply = reply.first(std::min<std::size_t>(reply.size(), header.length));
    } else {
        std::array<std::byte, Discovery::reply_room> info;
        const std::uint32_t length = std::min<std::uint32_t>(header.payload_length, info.size());
        if (fetch(info.data(), message.payload, length, message.lender) != Errc::ok)
            return drop(length);
        stack_.discovery.take_push(header.source, {info.data(), length});
    }
    ++stack_.counters.recv_count;
    stack_.counters.recv_length += header.payload_length;
    if (get || header.handle != wire::no_ack) {
        queue_response(path, *stack_.responses.make(),
                       response_to(header, get ? reply.size() : header.payload_length),
                       reply.data());
    }
    return Taken::yes;
}

[[gnu::always_inline]] inline Taken Responder::take_put(Path& path,
                                                        const Message& message) noexcept {
    const LnetHeader& header = message.header;
    Portals& portals = stack_.portals;
    MatchEntry* entry = entry_for(portals, header, message.peer);
    if (entry == nullptr) return take_unmatched(path, message);
    const bool acks = header.handle != wire::no_ack && entry->ack;
    if (!entry->queue->has_room()) return Taken::later;
    if (acks && (!can_queue_response(path) || waits_for_credit(path, 0))) return Taken::later;
    const std::optional<Claim> claim = entry->fit(header.offset, header.payload_length);
    if (!claim) return drop(header.payload_length);

    portals.charge(*entry, *claim);
    const Errc status =
        fetch(entry->data + claim->offset, message.payload, claim->length, message.lender);
    report_arrival(portals, *entry, header, initiator_of(header, message.peer),
                   InterfaceId{path.interface}, *claim, status);
    ++stack_.counters.recv_count;
    stack_.counters.recv_length += claim->length;
    if (acks && status == Errc::ok) {
        const LnetHeader ack = response_to(header, claim->length);
        if (!respond_at_once(path, ack, message.payload))
            queue_response(path, *stack_.responses.make(), ack, nullptr);
    }
    return Taken::yes;
}

[[gnu::always_inline]] inline Taken Responder::take_get(Path& path,
                                                        const Message& message) noexcept {
    const LnetHeader& header = message.header;
    Portals& portals = stack_.portals;
    MatchEntry* entry = entry_for(portals, header, message.peer);
    if (entry == nullptr) return take_unmatched(path, message);
    if (!entry->queue->has_room()) return Taken::later;
    const std::optional<Claim> claim = entry->fit(header.offset, header.length);
    if (!claim) return drop(0);

    if (respond_at_once(path, response_to(header, claim->length), entry->data + claim->offset)) {
        portals.charge(*entry, *claim);
        report_arrival(portals, *entry, header, initiator_of(header, message.peer),
                       InterfaceId{path.interface}, *claim, Errc::ok);
    } else if (can_queue_response(path) && !waits_for_credit(path, claim->length)) {
        queue_reply(path, message, *entry, *claim);
    } else {
        return Taken::later;
    }
    ++stack_.counters.recv_count;
    return Taken::yes;
}

Operation* Responder::awaited(wire::Handle handle, LnetType response) const noexcept {
    const std::uint64_t kind = handle.object_cookie & slot_mask;
    if (handle.interface_cookie != handle.object_cookie ||
        (kind != whole_operation && kind != whole_probe)) {
        return nullptr;
    }
    const Pool<Operation>& pool = kind == whole_probe ? stack_.responses : stack_.operations;
    Operation* operation = pool.find_shifted(handle.object_cookie, slot_bits);
    if (operation == nullptr || !operation->is_request() || !operation->expects_response ||
        !operation->left || operation->responded || operation->stage == lnd::Stage::idle) {
        return nullptr;
    }
    // An ACK can overtake the news that its PUT has gone.
    if (response == LnetType::ack)
        return operation->header.type == LnetType::put ? operation : nullptr;
    return operation->header.type == LnetType::get && !operation->holds_memory ? operation
                                                                               : nullptr;
}

[[gnu::noinline]] Taken Responder::answer_operation(Message message) noexcept {
    const LnetHeader& header = message.header;
    Operation* operation = awaited(header.handle, header.type);
    const std::uint32_t length =
        header.type == LnetType::ack ? header.length : header.payload_length;
    if (operation == nullptr || length > operation->taken) {
        ++stack_.counters.late_responses;
        return drop(header.payload_length);
    }
    ++stack_.counters.recv_count;
    stack_.counters.recv_length += header.payload_length;
    std::array<std::byte, Discovery::reply_room> ping_reply;
    std::byte* sink =
        operation->role == Operation::Role::probe ? ping_reply.data() : operation->data;
    const Errc status = fetch(sink, message.payload, header.payload_length, message.lender);
    operation->taken = length;
    operation->responded = status == Errc::ok;
    if (stack_.engine.withdraw(*operation)) {
        stack_.reporter.conclude(*operation, status, {sink, header.payload_length});
    }
    return Taken::yes;
}

[[gnu::always_inline]] inline Taken Responder::take_response(const Message& message) noexcept {
    const LnetHeader& header = message.header;
    const bool ack = header.type == LnetType::ack;
    const std::uint64_t slot = header.handle.object_cookie & slot_mask;
    const std::uint32_t length = ack ? header.length : header.payload_length;
    Batch* batch = awaited_batch(header.handle, header.type, length);
    if (batch == nullptr) return answer_operation(message);
    EventQueue& queue = *batch->queue;
    if (!queue.has_room()) return Taken::later;

    const Errc status =
        ack ? Errc::ok : fetch(batch->sinks[slot], message.payload, length, message.lender);
    queue.add_final(batch->users[slot], batch->peer, batch->type, status, true, length);
    ++stack_.counters.recv_count;
    stack_.counters.recv_length += header.payload_length;
    stack_.count_ended(queue, 1);
    stack_.reporter.vacate(*batch, std::uint64_t{1} << slot);
    return Taken::yes;
}

Taken Responder::receive(Path& path, const LnetHeader& header, const std::byte* payload) noexcept {
    const Screening screening = screen(path, header);
    if (screening == Screening::malformed) return Taken::malformed;
    if (screening == Screening::drop) return drop(header.payload_length);
    const Message message{header, payload, nullptr, source_of(path, header)};
    const Taken taken = header.type == LnetType::put   ? take_put(path, message)
                        : header.type == LnetType::get ? take_get(path, message)
                                                       : take_response(message);
    if (taken == Taken::yes) ++path.received;
    return taken;
}

[[gnu::noinline]] Taken Responder::take_record(lnd::Connection& connection,
                                               lnd::Frame& frame) noexcept {
    Path& path = static_cast<Path&>(*connection.link);
    const std::byte* in = frame.data + frame.position;
    const std::uint32_t left = frame.length - frame.position;
    Record record = wire::read_record(in);
    const std::uint32_t size = record.size();
    if (size > left || record.length() > max_payload) return Taken::malformed;
    if (record.wants_ack()) record.handle = wire::read_ack_handle(in);
    const std::byte* payload = in + record.body_offset();
    driver::Lane* lender = nullptr;
    if (record.lent()) {
        // Its frame will never complete, so the sender knows that the rest may be lost.
        if (!connection.established()) return frame.position = frame.length, Taken::yes;
        if (!connection.lends()) return Taken::malformed;
        lender = connection.lane;
        payload =
            lender->borrow(wire::load_native<std::uint64_t>(payload), record.payload_length());
        if (payload == nullptr) return Taken::malformed;
    }
    const auto message = [&](LnetType type) {
        return Message{wire::to_header(record, type, record.wants_ack(), path.remote, path.local),
                       payload, lender, path.peer};
    };
    Taken taken = Taken::yes;
    switch (record.type()) {
        case LnetType::put:
            taken = take_put(path, message(LnetType::put));
            break;
        case LnetType::get:
            taken = take_get(path, message(LnetType::get));
            break;
        case LnetType::ack:
            taken = take_response(message(LnetType::ack));
            break;
        case LnetType::reply:
            taken = take_response(message(LnetType::reply));
            break;
    }
    if (taken != Taken::yes) return taken;
    frame.position += size;
    ++path.received;
    return Taken::yes;
}

}  // namespace ulnet::lnet
