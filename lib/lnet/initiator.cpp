#include "lnet/initiator.hpp"

#include <ulnet/ping.hpp>

#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using Role = Operation::Role;
using wire::LnetType;
using wire::Record;

// What differs between a Put and a Get.

std::span<const std::byte> bytes_of(const Put& put) noexcept { return put.payload; }
std::span<const std::byte> bytes_of(const Get& get) noexcept { return get.sink; }
EventType event_of(const Put& put) noexcept { return put.ack ? EventType::acked : EventType::sent; }
EventType event_of(const Get& /*get*/) noexcept { return EventType::replied; }

Record record_of(const Put& put, bool ack, std::uint64_t handle) noexcept {
    return {Record::control_of(LnetType::put, put.portal) | (ack ? Record::ack_flag : 0) |
                static_cast<std::uint32_t>(put.payload.size()),
            put.offset, put.match_bits, put.header_data, handle};
}

Record record_of(const Get& get, bool /*ack*/, std::uint64_t handle) noexcept {
    return {
        Record::control_of(LnetType::get, get.portal) | static_cast<std::uint32_t>(get.sink.size()),
        get.offset, get.match_bits, 0, handle};
}

/// The portal, the flag, `via` and the time-out, which one comparison can cover.
template <class Request>
std::uint64_t manner_of(const Request& request) noexcept {
    static_assert(offsetof(Request, portal) == 8 && offsetof(Request, via) == 10 &&
                  offsetof(Request, timeout_ms) == 12);
    constexpr std::uint64_t padding =
        std::endian::native == std::endian::little ? 0xffULL << 24 : 0xffULL << 32;
    return wire::load_native<std::uint64_t>(reinterpret_cast<const std::byte*>(&request) + 8) &
           ~padding;
}

/// Writes the leading requests that are like the first, and short enough, into the open frame
/// and the batch. Returns their payload bytes. This loop sets the small-message rate.
template <EventType Type, class Request>
[[gnu::always_inline]] inline std::uint64_t copy_run(Path& path, Batch& batch,
                                                     std::span<const Request> run,
                                                     std::size_t length_limit) noexcept {
    const Nid target = run.front().target;
    const std::uint64_t manner = manner_of(run.front());
    const std::uint64_t handle = batch.handle << slot_bits;
    const std::byte* const end = path.frame + driver::frame_size;
    std::byte* cursor = path.cursor;
    std::size_t slot = batch.count;
    std::uint64_t bytes = 0;
    for (const Request& request : run) {
        const std::span<const std::byte> data = bytes_of(request);
        if (request.target != target || manner_of(request) != manner ||
            data.size() >= length_limit) {
            break;
        }
        constexpr bool acked = Type == EventType::acked, get = Type == EventType::replied;
        const std::size_t body = Record::fixed_size + (acked ? 8 : 0);
        const std::size_t size = body + (get ? 0 : Record::padded(data.size()));
        if (size > static_cast<std::size_t>(end - cursor)) break;
        wire::write_record(cursor, record_of(request, acked, handle | slot),
                           get ? LnetType::get : LnetType::put, acked, size);
        batch.users[slot] = request.user;
        batch.lengths[slot] = data.size();
        if constexpr (get) {
            batch.sinks[slot] = request.sink.data();
        } else {
            copy_payload(cursor + body, data.data(), data.size());
            bytes += data.size();
        }
        cursor += size;
        ++slot;
    }
    path.cursor = cursor;
    batch.count = slot;
    return bytes;
}

std::uint64_t low_bits(unsigned count) noexcept {
    return count == 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
}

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

Accepted Initiator::start(EventQueue& queue, std::span<const Put> burst) noexcept {
    return start_all(queue, burst);
}

Accepted Initiator::start(EventQueue& queue, std::span<const Get> burst) noexcept {
    return start_all(queue, burst);
}

template <class Request>
[[gnu::always_inline]] inline Accepted Initiator::start_all(
    EventQueue& queue, std::span<const Request> burst) noexcept {
    std::size_t allowed = stack_.operations.available() ? burst.size() : 0;
    if (!queue.proxy)
        allowed = std::min<std::size_t>(allowed, stack_.operation_limit - stack_.under_way);
    Errc refusal = allowed < burst.size() ? Errc::exhausted : Errc::ok;
    std::uint32_t count = 0;
    while (count < allowed) {
        std::size_t taken = pack_run(queue, burst.subspan(count, allowed - count));
        if (taken == 0) {
            if (const Errc error = start_operation(queue, burst[count]); error != Errc::ok) {
                refusal = error;
                break;
            }
            taken = 1;
        }
        count += taken;
    }
    queue.outstanding += count;
    if (!queue.proxy) stack_.under_way += count;
    return {count, refusal};
}

[[gnu::always_inline]] inline Path* Initiator::ready_path(Nid target, InterfaceId via) noexcept {
    Peer* peer = stack_.peers.find(target);
    if (peer == nullptr || !peer->held.empty()) return nullptr;
    if (via != InterfaceId::any) {
        return peer->place == Peer::Place::here
                   ? Peers::find_path(*peer, static_cast<unsigned>(via))
                   : nullptr;
    }
    if (peer->only_path_generation == stack_.peers.generation()) return peer->only_path;
    return stack_.rails.choose_unrouted(*peer);
}

[[gnu::always_inline]] inline Batch* Initiator::batch_for(Path& path, EventQueue& queue, Nid target,
                                                          EventType type,
                                                          std::uint32_t timeout_ms) noexcept {
    timeout_ms = timeout_or_default(timeout_ms);
    auto* batch = static_cast<Batch*>(path.rider);
    if (batch != nullptr && batch->count < Batch::capacity && batch->queue == &queue &&
        batch->tag == queue.tag && batch->peer == target && batch->type == type &&
        batch->timeout_ms == timeout_ms) {
        return batch;
    }
    batch = stack_.batches.make();
    if (batch == nullptr) return nullptr;
    batch->link = &path;
    batch->queue = &queue;
    batch->tag = queue.tag;
    batch->peer = target;
    batch->type = type;
    if (type == EventType::sent) {
        lnd::Engine::carry(path, *batch);
    } else {
        lnd::Engine::await_response(path, *batch);
    }
    stack_.timers.start(*batch, timeout_ms);
    path.rider = batch;
    return batch;
}

/// Returns how many of the leading requests went straight into a frame.
template <class Request>
[[gnu::always_inline]] inline std::size_t Initiator::pack_run(
    EventQueue& queue, std::span<const Request> burst) noexcept {
    lnd::Engine& engine = stack_.engine;
    const Request& first = burst.front();
    const std::span<const std::byte> data = bytes_of(first);
    const EventType type = event_of(first);
    if (first.portal == 0 || first.portal >= portal_count) return 0;
    // A batch that waits for responses holds no memory of the caller's that a peer can reach.
    if (data.size() > (type == EventType::sent ? max_payload : wire::max_immediate)) return 0;
    Path* path = ready_path(first.target, first.via);
    if (path == nullptr) return 0;

    const Record record = record_of(first, type == EventType::acked, 0);
    const std::uint32_t room = engine.record_room(*path, record, data.data());
    if (room > lnd::Engine::max_room || !engine.usable(data.data(), data.size()) ||
        !stack_.batches.available() || !engine.open_for(*path, room)) {
        return 0;
    }
    const bool lent = engine.would_lend(*path->filling, data.data(), record.payload_length());
    if (lent ? type != EventType::sent ||
                   engine.pack(*path, record, data.data()) == lnd::Engine::Packed::no
             : record.size() > path->room()) {
        return 0;
    }

    Batch& batch = *batch_for(*path, queue, first.target, type, first.timeout_ms);
    const unsigned before = batch.count;
    if (lent) {
        batch.holds_memory = true;
        batch.users[before] = first.user;
        batch.lengths[before] = data.size();
        ++batch.count;
    } else {
        const auto run = burst.first(std::min<std::size_t>(burst.size(), Batch::capacity - before));
        std::size_t limit = wire::max_immediate + 1;
        std::uint64_t bytes = 0;
        if constexpr (std::is_same_v<Request, Get>) {
            copy_run<EventType::replied>(*path, batch, run, limit);
        } else {
            // If the first could not be lent, others of its size are unlikely to be.
            limit =
                std::min(limit, std::max<std::size_t>(path->filling->lend_from, data.size() + 1));
            bytes = first.ack ? copy_run<EventType::acked>(*path, batch, run, limit)
                              : copy_run<EventType::sent>(*path, batch, run, limit);
        }
        engine.count_sent(*path, batch.count - before, bytes);
    }
    stack_.rails.note_use(*path);
    batch.pending = low_bits(batch.count);
    return batch.count - before;
}

template <class Request>
[[gnu::noinline]] Errc Initiator::start_operation(EventQueue& queue,
                                                  const Request& request) noexcept {
    const std::span<const std::byte> data = bytes_of(request);
    if (data.size() > max_payload) return Errc::too_large;
    if (request.target == any_nid || request.portal >= portal_count ||
        (request.portal == 0 && request.offset != 0)) {
        return Errc::invalid_argument;
    }
    if (!stack_.engine.usable(data.data(), data.size())) return Errc::unregistered_memory;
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
    stack_.timers.start(*operation, timeout_or_default(request.timeout_ms));
    dispatch(*operation);
    return Errc::ok;
}

std::uint32_t Initiator::timeout_or_default(std::uint32_t timeout_ms) const noexcept {
    return timeout_ms != 0 ? timeout_ms : stack_.global.transaction_timeout * 1000;
}

bool Initiator::probe(Probe purpose, Nid target, InterfaceId via) noexcept {
    Operation* operation = stack_.responses.make();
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
    stack_.timers.start(*operation,
                        timeout_or_default(gateway ? stack_.global.router_ping_timeout * 1000 : 0));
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
        // Its own shard has an old idea of where the peer is, and will think again.
        if (operation.queue->proxy)
            return stack_.reporter.conclude(operation, Errc::wrong_shard), true;
        operation.timeout_ms = Timers::remaining_ms(operation, stack_.now());
        if (!stack_.neighbours.forward(peer.owner, operation)) return false;
        Timers::stop(operation);
        operation.forwarded_to = peer.owner;
        ++stack_.counters.forwarded;
        return true;
    }
    if (peer.place != Peer::Place::here) return false;
    const Rails::Demand demand = demand_of(operation);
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

void Initiator::take_back(Operation& operation, Errc status, std::uint32_t length,
                          bool maybe_delivered) noexcept {
    const unsigned shard = std::exchange(operation.forwarded_to, Operation::not_forwarded);
    if (status != Errc::wrong_shard || operation.status != Errc::ok) {
        operation.left = maybe_delivered;
        operation.taken = length;
        return stack_.reporter.conclude(operation, status);
    }
    Peer* peer = stack_.peers.find(operation.peer);
    if (peer != nullptr && peer->place == Peer::Place::elsewhere && peer->owner == shard) {
        stack_.discovery.doubt_place(*peer);
    }
    stack_.timers.start(operation, operation.timeout_ms);
    dispatch(operation);
}

}  // namespace ulnet::lnet
