#include "lnet/initiator.hpp"

#include <ulnet/ping.hpp>

#include "lnet/request.hpp"
#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using Role = Operation::Role;
using wire::LnetType;

void prepare(Operation& operation, LnetType type, std::uint64_t wire_handle, bool wants_response,
             std::span<const std::byte> bytes) noexcept {
    const auto length = static_cast<std::uint32_t>(bytes.size());
    const bool put = type == LnetType::put;
    operation.header = {
        .destination_pid = lustre_pid,
        .source_pid = lustre_pid,
        .type = type,
        .payload_length = put ? length : 0,
        .handle = wants_response ? wire::Handle{wire_handle, wire_handle} : wire::no_ack,
        .length = put ? 0 : length};
    operation.data = const_cast<std::byte*>(bytes.data());  // A payload is only read.
    operation.length = operation.taken = length;
    operation.expects_response = wants_response;
    operation.wants_receipt = !wants_response;
}

}  // namespace

template <class Request>
Errc Initiator::start(EventQueue& queue, const Request& request) noexcept {
    const std::span<const std::byte> data = bytes_of(request);
    if (const Errc fault = fault_in(request, stack_.engine); fault != Errc::ok) return fault;
    Operation* operation = stack_.operations.make();
    if (operation == nullptr) return Errc::exhausted;

    constexpr bool put = std::is_same_v<Request, Put>;
    prepare(*operation, put ? LnetType::put : LnetType::get,
            operation->handle << slot_bits | whole_operation, event_of(request) != EventType::sent,
            data);
    operation->header.match_bits = request.match_bits;
    operation->header.portal = request.portal;
    operation->header.offset = request.offset;
    if constexpr (put) {
        operation->header.header_data = request.header_data;
    } else {
        operation->exact = request.exact;
    }
    operation->role = Role::own;
    operation->via = request.via;
    operation->queue = &queue;
    operation->tag = queue.tag;
    operation->user = request.user;
    operation->peer = request.target;
    stack_.timers.start(*operation, stack_.timeout_or_default(request.timeout_ms));
    dispatch(*operation);
    return Errc::ok;
}

template Errc Initiator::start(EventQueue&, const Put&) noexcept;
template Errc Initiator::start(EventQueue&, const Get&) noexcept;

bool Initiator::probe(Probe purpose, Nid target, InterfaceId via) noexcept {
    // Its answer may come behind a request that needs a descriptor, so it must leave some.
    const PoolStatus pool = stack_.responses.status();
    Operation* operation = pool.in_use < pool.capacity / 10 * 9 ? stack_.responses.make() : nullptr;
    if (operation == nullptr) return false;
    const bool push = purpose == Probe::push;
    // A ping has no sink: its reply is read where it arrives.
    prepare(*operation, push ? LnetType::put : LnetType::get,
            operation->handle << slot_bits | whole_probe, true,
            push ? stack_.discovery.info_for(target.net()) : std::span<std::byte>{});
    if (!push) operation->header.length = operation->taken = Discovery::reply_room;
    operation->header.match_bits = ping_match_bits;
    operation->role = Role::probe;
    operation->probe = purpose;
    operation->via = via;
    operation->peer = target;

    Peer& peer = *stack_.peers.find(target);
    const bool gateway = std::ranges::any_of(stack_.routes.all(), [&](const Routes::Route& route) {
        return route.settings.gateway == target;
    });
    stack_.timers.start(*operation, stack_.timeout_or_default(
                                        gateway ? stack_.global.router_ping_timeout * 1000 : 0));
    send(*operation, stack_.rails.choose(peer, demand_of(*operation)));
    return true;
}

void Initiator::send(Operation& operation, const Rails::Choice& choice) noexcept {
    if (choice.path == nullptr) return stack_.reporter.conclude(operation, choice.failure);
    operation.header.source = choice.path->local;
    operation.header.destination = choice.destination;
    stack_.rails.note_use(*choice.path);
    stack_.engine.send(*choice.path, operation);
}

/// False if it must wait.
bool Initiator::try_dispatch(Operation& operation, Peer& peer) noexcept {
    if (peer.place == Peer::Place::elsewhere) {
        if (!operation.queue->proxy) return stack_.courier.forward(peer.owner, operation);
        // Its own shard has an old idea of where the peer is, and will think again.
        stack_.reporter.conclude(operation, Errc::wrong_shard);
        return true;
    }
    if (peer.place != Peer::Place::here) return false;
    const Rails::Demand demand = demand_of(operation);
    if (Path* only = stack_.peers.only_path(peer); only != nullptr && !demand.exact_nid) {
        return send(operation, {only, only->remote}), true;
    }
    if (!demand.exact_nid && !stack_.discovery.lets_pass(peer)) {
        if (!peer.node().answered && !Discovery::busy_with(peer)) stack_.discovery.refresh(peer);
        if (!peer.node().configured) return false;
    }
    send(operation, stack_.rails.choose(peer, demand));
    return true;
}

void Initiator::dispatch(Operation& operation) noexcept {
    Peer* peer = stack_.peers.obtain(operation.peer, stack_.now());
    if (peer == nullptr) return stack_.reporter.conclude(operation, Errc::exhausted);
    // Answers and pings must not wait behind what waits for discovery.
    const bool in_turn =
        peer->held.empty() ||
        (demand_of(operation).exact_nid && peer->place == Peer::Place::here && !listed<Due>(*peer));
    if (in_turn && try_dispatch(operation, *peer)) return;
    peer->held.push_back(operation);
    peer->only_path_generation = 0;
    stack_.discovery.attend(*peer);
}

void Initiator::release(Peer& peer) noexcept {
    List<lnd::Carried> waiting;
    while (lnd::Carried* carried = take_first(peer.held)) {
        if (try_dispatch(static_cast<Operation&>(*carried), peer)) continue;
        waiting.push_back(*carried);
        if (peer.place != Peer::Place::here) break;
    }
    peer.held.splice(peer.held.begin(), waiting);
}

void Initiator::fail_held(Peer& peer, Errc why) noexcept {
    for_each_removable(peer.held, [&](lnd::Carried& carried) {
        auto& operation = static_cast<Operation&>(carried);
        if (demand_of(operation).exact_nid) return;
        leave<void>(carried);
        stack_.reporter.conclude(operation, why);
    });
}

}  // namespace ulnet::lnet
