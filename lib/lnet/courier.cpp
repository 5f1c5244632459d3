#include "lnet/courier.hpp"

#include <bit>

#include "lnet/request.hpp"
#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

std::uint32_t index_of(std::uint64_t handle) noexcept { return handle & PoolBase::index_mask; }

Errand errand_for(const Stack& stack, const EventQueue& queue, Errand::Kind kind) noexcept {
    return {0, static_cast<std::uint16_t>(index_of(queue.handle)),
            static_cast<std::uint8_t>(stack.shard), kind};
}

}  // namespace

template <class Request>
std::size_t Courier::forward(unsigned shard, EventQueue& queue,
                             std::span<const Request> burst) noexcept {
    Stack& stack = stack_;
    const std::span<Put> room = stack.neighbours.room_for_errands(shard, burst.size());
    const Nid target = burst.front().target;
    const std::uint64_t errand =
        errand_for(stack, queue,
                   std::is_same_v<Request, Put> ? Errand::Kind::put : Errand::Kind::get)
            .as_user();
    std::size_t count = 0;
    for (; count < room.size(); ++count) {
        const Request& request = burst[count];
        if (request.target != target || fault_in(request, stack.engine) != Errc::ok) break;
        Ticket* ticket = stack.tickets.make();
        if (ticket == nullptr) break;
        ticket->queue = &queue;
        ticket->since = stack.now();
        ticket->shard = shard;
        ticket->type = event_of(request);
        ticket->request = room[count] = as_put(request);
        room[count].user = errand | Errand{index_of(ticket->handle)}.as_user();
    }
    stack.neighbours.send_errands(shard, count);
    stack.counters.forwarded += count;
    return count;
}

template std::size_t Courier::forward(unsigned, EventQueue&, std::span<const Put>) noexcept;
template std::size_t Courier::forward(unsigned, EventQueue&, std::span<const Get>) noexcept;

bool Courier::forward(unsigned shard, Operation& operation) noexcept {
    const wire::LnetHeader& header = operation.header;
    const bool is_get = header.type == wire::LnetType::get;
    const Put put{.target = operation.peer,
                  .portal = static_cast<std::uint8_t>(header.portal),
                  .ack = is_get ? operation.exact : !operation.wants_receipt,
                  .via = operation.via,
                  .timeout_ms = Timers::remaining_ms(operation, stack_.now()),
                  .match_bits = header.match_bits,
                  .header_data = header.header_data,
                  .offset = header.offset,
                  .payload = {operation.data, operation.length},
                  .user = operation.user};
    const Get get = as_get(put);
    const std::size_t sent = is_get ? forward(shard, *operation.queue, std::span{&get, 1})
                                    : forward(shard, *operation.queue, std::span{&put, 1});
    if (sent != 0) stack_.destroy(operation);
    return sent != 0;
}

[[gnu::always_inline]] inline void Courier::report_now(Ticket& ticket,
                                                       const Returned& result) noexcept {
    EventQueue& queue = *ticket.queue;
    queue.add_final(ticket.request.user, ticket.request.target, ticket.type, result.status,
                    result.maybe_delivered, result.length);
    if (result.status != Errc::ok) ++stack_.counters.errors;
    stack_.count_ended(queue, 1);
    stack_.tickets.destroy(ticket);
}

void Courier::report(Ticket& ticket) noexcept { report_now(ticket, ticket.result); }

/// For one whose peer was not on that shard after all. If it cannot, the result says why.
bool Courier::start_again(Ticket& ticket) noexcept {
    Put put = ticket.request;
    Peer* peer = stack_.peers.find(put.target);
    if (peer != nullptr && peer->place == Peer::Place::elsewhere && peer->owner == ticket.shard) {
        stack_.discovery.doubt_place(*peer);
    }
    const std::int64_t spent = (stack_.now() - ticket.since) / std::chrono::milliseconds{1};
    put.timeout_ms = std::max<std::int64_t>(stack_.timeout_or_default(put.timeout_ms) - spent, 1);
    ticket.result.status = ticket.cancelled ? Errc::cancelled
                           : ticket.type == EventType::replied
                               ? stack_.initiator.start(*ticket.queue, as_get(put))
                               : stack_.initiator.start(*ticket.queue, put);
    return ticket.result.status == Errc::ok;
}

void Courier::take_back(std::span<const Returned> results) noexcept {
    for (const Returned& result : results) {
        Ticket& ticket = *stack_.tickets.at(result.ticket);
        if (result.status != Errc::wrong_shard && ticket.queue->has_room()) {
            report_now(ticket, result);
            continue;
        }
        ticket.result = result;
        if (result.status == Errc::wrong_shard && start_again(ticket)) {
            stack_.tickets.destroy(ticket);
        } else {
            ticket.queue->returned.push_back(ticket);
        }
    }
}

void Courier::cancel(const EventQueue& queue) noexcept {
    std::uint64_t shards = 0;
    stack_.tickets.for_each([&](Ticket& ticket) {
        if (ticket.queue != &queue || listed(ticket) || std::exchange(ticket.cancelled, true))
            return;
        shards |= std::uint64_t{1} << ticket.shard;
    });
    for (; shards != 0; shards &= shards - 1) {
        stack_.neighbours.cancel(std::countr_zero(shards),
                                 errand_for(stack_, queue, Errand::Kind::cancel));
    }
}

}  // namespace ulnet::lnet
