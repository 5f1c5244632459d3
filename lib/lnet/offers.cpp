// Requests that outlive their frame: those that come by rendezvous, and PUTs on lazy portals.

#include <ulnet/ping.hpp>

#include "lnet/arrival.hpp"
#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using lnd::Taken;
using wire::LnetType;
using Role = Operation::Role;

/// Calls `visit(block's bytes, offset, length)` for each piece of a chain's first `total` bytes.
template <class Visit>
void for_each_piece(lnd::Block* block, std::uint32_t total, Visit&& visit) {
    for (std::uint32_t done = 0; done < total; done += driver::frame_size, block = block->next) {
        visit(block->bytes.data(), done, std::min<std::uint32_t>(driver::frame_size, total - done));
    }
}

}  // namespace

void Responder::remember(Operation& operation, const Path& path, const wire::LnetHeader& request,
                         const Peer* source) noexcept {
    operation.request = request;
    operation.peer = initiator_of(request, source);
    operation.via = InterfaceId{path.interface};
    operation.hop = path.remote;
    operation.copy = nullptr;
    operation.taken = 0;
}

void Responder::assign(Operation& arrival, MatchEntry& entry, Claim claim) noexcept {
    stack_.portals.charge(entry, claim);
    ++entry.busy;
    arrival.role = Role::arrival;
    arrival.entry = &entry;
    arrival.queue = entry.queue;
    arrival.offset = claim.offset;
    arrival.taken = claim.length;
    if (!entry.ack && arrival.request.type == LnetType::put) arrival.request.handle = wire::no_ack;
}

void Responder::report(Operation& arrival) noexcept {
    const bool ok = arrival.status == Errc::ok;
    --arrival.entry->busy;
    report_arrival(stack_.portals, *arrival.entry, arrival.request, arrival.peer, arrival.via,
                   {arrival.offset, ok ? arrival.taken : 0}, arrival.status);
    if (ok && arrival.request.type == LnetType::put) return acknowledge(arrival);
    stack_.destroy(arrival);
}

void Responder::acknowledge(Operation& put) noexcept {
    Path* path = stack_.peers.find_path(put.hop, static_cast<unsigned>(put.via));
    if (put.request.handle == wire::no_ack || path == nullptr) return stack_.destroy(put);
    put.recycle();
    put.role = Role::silent;
    put.queue = nullptr;
    queue_response(*path, put, response_to(put.request, put.taken), nullptr);
}

void Responder::refuse(Operation& request) noexcept {
    drop(request.request.payload_length);
    request.role = Role::silent;
    if (request.stage == lnd::Stage::offered) {
        return stack_.engine.answer(request, nullptr, 0, Errc::no_match);
    }
    free_copy(request.copy);
    stack_.destroy(request);
}

/// Gives a request, offered or copied, to the entry that it matches.
void Responder::match_offer(Operation& offer, MatchEntry* entry) noexcept {
    const std::optional<Claim> claim =
        entry != nullptr ? entry->fit(offer.request.offset, requested_length(offer.request))
                         : std::nullopt;
    if (!claim) return refuse(offer);
    assign(offer, *entry, *claim);
    std::byte* data = entry->data + claim->offset;
    if (offer.stage == lnd::Stage::offered) {
        if (offer.request.type == LnetType::get) {
            ++stack_.counters.recv_count;
            stack_.counters.send_length += claim->length;
        }
        stack_.timers.start(offer, stack_.global.transaction_timeout * 1000);
        return stack_.engine.answer(offer, data, claim->length, Errc::ok);
    }
    for_each_piece(offer.copy, claim->length, [&](const std::byte* piece, auto at, auto length) {
        std::memcpy(data + at, piece, length);
    });
    free_copy(offer.copy);
    ++stack_.counters.recv_count;
    stack_.counters.recv_length += claim->length;
    stack_.reporter.conclude(offer, Errc::ok);
}

/// The offer takes the place of the GET that it answers.
void Responder::take_offered_reply(Operation& offer) noexcept {
    const wire::Handle handle = offer.header.handle;
    const std::uint32_t length = offer.header.payload_length;
    const auto succeed = [&](const auto& get, std::uint64_t user, std::byte* sink) {
        offer.role = Role::reply;
        offer.queue = get.queue;
        offer.tag = get.tag;
        offer.user = user;
        offer.peer = get.peer;
        offer.left = true;
        stack_.timers.start(offer, Timers::remaining_ms(get, stack_.now()));
        stack_.engine.answer(offer, sink, length, Errc::ok);
    };
    if (Batch* batch = awaited_batch(handle, LnetType::reply, length)) {
        const std::uint64_t slot = handle.object_cookie & slot_mask;
        succeed(*batch, batch->users[slot], batch->sinks[slot]);
        return stack_.reporter.vacate(*batch, std::uint64_t{1} << slot);
    }
    Operation* get = awaited(handle, LnetType::reply);
    if (get == nullptr || get->role != Role::own || length > get->length) {
        ++stack_.counters.late_responses;
        return refuse(offer);
    }
    succeed(*get, get->user, get->data);
    stack_.destroy(*get);
}

/// A ping with a large sink, or the push of a node that has hundreds of interfaces.
void Responder::take_reserved_offer(Operation& offer) noexcept {
    const wire::LnetHeader& header = offer.header;
    if (header.match_bits != ping_match_bits || header.offset != 0) return refuse(offer);
    std::span<std::byte> info;
    if (header.type == LnetType::get) {
        info = stack_.discovery.info_for(header.source.net());
    } else {
        // It is acknowledged unread, and a ping fetches as much of it as is of use.
        stack_.discovery.take_push(header.source, {});
    }
    stack_.engine.answer(offer, info.data(), std::min<std::size_t>(info.size(), header.length),
                         Errc::ok);
}

bool Responder::has_room_for(const Path& path, const wire::LnetHeader& offer) noexcept {
    if (offer.type == LnetType::reply || offer.portal >= portal_count) return true;
    const bool wants_ack = offer.type == LnetType::put && offer.handle != wire::no_ack;
    if (wants_ack && !can_queue_response(path)) return false;
    const MatchEntry* entry = stack_.portals.find(key_of(offer, source_of(path, offer)));
    return entry == nullptr || entry->queue->has_room();
}

Taken Responder::take_offer(Operation& offer) noexcept {
    Path& path = static_cast<Path&>(*offer.link);
    const wire::LnetHeader& header = offer.header;
    const Screening screening = screen(path, header);
    const bool get = header.type == LnetType::get;
    if (screening == Screening::malformed || (get && header.destination != path.local)) {
        return Taken::malformed;
    }
    ++path.received;
    const Peer* source = source_of(path, header);
    remember(offer, path, header, source);
    if (screening == Screening::drop || header.portal >= portal_count) {
        refuse(offer);
    } else if (header.type == LnetType::reply) {
        take_offered_reply(offer);
    } else if (header.portal == ping_portal) {
        take_reserved_offer(offer);
    } else if (MatchEntry* entry = stack_.portals.find(key_of(header, source));
               entry != nullptr || get || !is_lazy(header.portal)) {
        match_offer(offer, entry);
    } else {
        offer.role = Role::lazy;
        waiting_[header.portal].push_back(offer);
    }
    return Taken::yes;
}

/// Copies it aside, so that it does not hold up its frame.
Taken Responder::keep_waiting(Path& path, const Message& message) noexcept {
    const std::uint32_t length = message.header.payload_length;
    const std::uint32_t blocks =
        std::max<std::uint32_t>(1, (length + driver::frame_size - 1) / driver::frame_size);
    const PoolStatus room = stack_.lazy_blocks.status();
    if (!can_queue_response(path) || !stack_.lazy_blocks.available() ||
        room.capacity - room.in_use < blocks) {
        return Taken::later;
    }
    lnd::Block* copy = nullptr;
    for (std::uint32_t i = 0; i < blocks; ++i) {
        lnd::Block* block = stack_.lazy_blocks.make();
        block->next = std::exchange(copy, block);
    }
    for_each_piece(copy, length, [&](std::byte* piece, auto at, auto size) {
        std::memcpy(piece, message.payload + at, size);
    });
    if (message.lender != nullptr && !message.lender->lender_alive()) {
        free_copy(copy);
        return drop(length);
    }
    Operation& put = *stack_.responses.make();
    remember(put, path, message.header, message.peer);
    put.role = Role::lazy;
    put.copy = copy;
    waiting_[message.header.portal].push_back(put);
    return Taken::yes;
}

void Responder::free_copy(lnd::Block* first) noexcept {
    while (first != nullptr) stack_.lazy_blocks.destroy(*std::exchange(first, first->next));
    stack_.engine.wake();
}

void Responder::offer_waiting(MatchEntry& entry) noexcept {
    List<Timed, Timed>& waiting = waiting_[entry.portal];
    for (auto next = waiting.begin(); next != waiting.end() && listed(entry);) {
        auto& put = static_cast<Operation&>(*next++);
        const bool doomed = put.stage == lnd::Stage::offered && !put.connection->established();
        if (doomed ||
            !Portals::matches(entry, key_of(put.request, stack_.peers.find(put.request.source)))) {
            continue;
        }
        leave<Timed>(put);
        match_offer(put, &entry);
    }
    // A frame may be held because there was no room to copy its PUT aside.
    if (is_lazy(entry.portal)) stack_.engine.wake();
}

void Responder::set_lazy(unsigned portal, bool lazy) noexcept {
    const std::uint64_t bit = std::uint64_t{1} << portal;
    lazy_portals_ = lazy ? lazy_portals_ | bit : lazy_portals_ & ~bit;
    if (lazy) return;
    while (Timed* put = take_first(waiting_[portal])) refuse(static_cast<Operation&>(*put));
    stack_.engine.wake();
}

unsigned Responder::waiting_count() const noexcept {
    unsigned count = 0;
    for (const auto& waiting : waiting_) count += waiting.size();
    return count;
}

}  // namespace ulnet::lnet
