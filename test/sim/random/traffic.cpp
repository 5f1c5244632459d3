#include "sim/random/traffic.hpp"

#include <algorithm>
#include <cinttypes>

#include "sim/world/pattern.hpp"

namespace ulnet::sim {
namespace {

constexpr std::uint8_t put_portal = 1, get_portal = 2, lazy_portal = 3;
constexpr std::uint32_t max_length = 70'000, small_length = 64;
constexpr std::size_t arena_bytes = 384 << 10;
/// Kept for small messages, so that the last checks always have room.
constexpr std::size_t arena_reserve = 32 << 10;
/// The timers' grain, a scan for overdue connections, and the way to another shard and back.
constexpr Tick deadline_slack = 250ms;

/// What the caller writes into a buffer that is its own again.
std::uint64_t reuse_seed(const Traffic::Message& message) { return ~message.id; }

/// o2iblnd has no close message. So when a node moves a peer's second NID to the shard of its
/// first, and closes an idle connection for that, the peer may just have sent on it.
bool may_meet_a_move(const Traffic::Message& message) {
    return message.to->shard_count() > 1 && message.from->nids().size() > 1;
}

}  // namespace

std::span<std::byte> Traffic::Arena::take(std::size_t length) {
    return bytes.subspan(std::exchange(used, used + length), length);
}

Traffic::Traffic(World& world) : world_{world} {
    for (SimNode& node : world.nodes()) {
        stations_[&node] = {.inbox = {node.allocate(arena_bytes)},
                            .buffers = {node.allocate(arena_bytes)},
                            .outside = {node.allocate_outside(arena_bytes / 8)},
                            .source = fill(node.allocate(2 * max_length), node.nid().value)};
        node.on_event = [this, &node](unsigned, const Event& event) { on_event(node, event); };
        serve(node);
    }
    world.on_frame = [this](const Endpoint& from, std::span<const std::byte>) {
        streams_[{from.local.address, from.remote.address}].connections.insert(&from);
    };
}

Traffic::~Traffic() {
    world_.on_frame = nullptr;
    // Their operations point into this object's buffers.
    for (SimNode& node : world_.nodes()) node.kill(true);
}

void Traffic::serve(SimNode& node) {
    Station& station = stations_[&node];
    station.serving = true;
    node.serve({.portal = put_portal, .buffer = station.inbox.bytes, .manage_remote = true});
    node.serve({.portal = get_portal,
                .ignore_bits = ~std::uint64_t{0},
                .buffer = station.source,
                .access = Access::get,
                .manage_remote = true});
    for (unsigned shard = 0; shard < node.shard_count(); ++shard) {
        std::ignore = node.shard(shard).set_lazy(lazy_portal, true);
    }
}

void Traffic::clear_lazy_portal(SimNode& node) {
    for (unsigned shard = 0; shard < node.shard_count(); ++shard) {
        std::ignore = node.shard(shard).set_lazy(lazy_portal, false);
    }
}

void Traffic::forget(SimNode& node) {
    ++stations_[&node].life;
    stations_[&node].serving = false;
    for (Message& message : messages_) {
        if (message.from != &node || message.ended) continue;
        message.ended = message.abandoned = true;
        --under_way_;
    }
}

void Traffic::excuse(SimNode& node, Tick duration) {
    stations_[&node].excuses.emplace_back(world_.now() + duration, duration);
}

Traffic::Plan Traffic::random_plan(SimNode& from) {
    Random& random = world_.random;
    using enum Kind;
    Plan plan{
        .kind =
            random.pick({put, put, put, acked_put, acked_put, acked_put, get, get, get, lazy_put}),
        .length = random.pick({0U, 1U, 8U, 8U, 8U, 40U, 300U, 2000U, 3976U, 3977U, 5000U, 9000U}),
        .shard = random.below(from.shard_count())};
    if (random.percent(2)) plan.length = random.below(max_length);
    if (random.percent(10)) plan.via = static_cast<InterfaceId>(random.below(from.nids().size()));
    if (!flawless) plan.timeout = random.pick<Tick>({1ms, 30ms, 1s, 4s, 10s, 10s});
    return plan;
}

void Traffic::send_burst(SimNode& from, SimNode& to) {
    Random& random = world_.random;
    const Nid target = to.nid(random.below(to.nids().size()));
    Plan plan = random_plan(from);
    for (unsigned left = random.pick({1, 1, 2, 5, 12, 30}); left > 0; --left) {
        if (random.percent(25)) plan = random_plan(from);
        if (send(from, to, target, plan) == nullptr) return;
    }
}

std::span<std::byte> Traffic::buffer_for(Message& message) {
    Station& station = stations_[message.from];
    const std::uint32_t length = message.plan.length;
    if (world_.random.percent(15) && station.outside.has(length))
        return station.outside.take(length);
    if (length > max_unregistered || (world_.random.percent(70) && station.buffers.has(length))) {
        return station.buffers.take(length);
    }
    message.unregistered.resize(length);
    return message.unregistered;
}

const Traffic::Message* Traffic::send(SimNode& from, SimNode& to, Nid target, Plan plan) {
    Station& far = stations_[&to];
    const std::size_t room = plan.length + arena_reserve;
    if (!far.inbox.has(room) || !stations_[&from].buffers.has(room)) {
        plan.length = far.inbox.has(small_length) ? std::min(plan.length, small_length) : 0;
    }
    Message& message = messages_.emplace_back(Message{.id = messages_.size() + 1,
                                                      .plan = plan,
                                                      .from = &from,
                                                      .to = &to,
                                                      .started = world_.now(),
                                                      .target_life = far.life});
    message.buffer = fill(buffer_for(message), message.id);
    message.offset = plan.kind == Kind::get
                         ? world_.random.below(max_length)
                         : far.inbox.take(plan.length).data() - far.inbox.bytes.data();
    if (const Errc refusal = start(message, target); refusal != Errc::ok) {
        require(refusal == Errc::exhausted, message, describe(refusal));
        messages_.pop_back();
        return nullptr;
    }
    if (plan.kind == Kind::lazy_put) attach_later(message);
    ++under_way_;
    return &message;
}

Errc Traffic::start(const Message& message, Nid target) {
    const Plan& plan = message.plan;
    const auto timeout_ms = static_cast<std::uint32_t>(plan.timeout / 1ms);
    Queue& queue = message.from->queue(plan.shard);
    if (plan.kind == Kind::get) {
        return queue.get({.target = target,
                          .portal = get_portal,
                          .exact = message.id % 2 == 0,
                          .via = plan.via,
                          .timeout_ms = timeout_ms,
                          .match_bits = message.id,
                          .offset = message.offset,
                          .sink = message.buffer,
                          .user = message.id});
    }
    const bool lazy = plan.kind == Kind::lazy_put;
    return queue.put({.target = target,
                      .portal = lazy ? lazy_portal : put_portal,
                      .ack = plan.kind == Kind::acked_put || (lazy && message.id % 2 == 0),
                      .via = plan.via,
                      .timeout_ms = timeout_ms,
                      .match_bits = lazy ? message.id : 0,
                      .header_data = message.id,
                      .offset = message.offset,
                      .payload = message.buffer,
                      .user = message.id});
}

void Traffic::attach_later(const Message& message) {
    world_.clock.after(world_.random.pick<Tick>({1us, 100us, 20ms}), [this, &message] {
        SimNode& node = *message.to;
        for (unsigned shard = 0; stations_[&node].serving && shard < node.shard_count(); ++shard) {
            auto entry = node.queue(shard).attach({.portal = lazy_portal,
                                                   .match_bits = message.id,
                                                   .buffer = stations_[&node].inbox.bytes,
                                                   .manage_remote = true,
                                                   .threshold = 2});
            require(entry || !flawless, message, "its entry was refused");
            if (entry) entry->detach();
        }
    });
}

void Traffic::require(bool holds, const Message& message, const char* otherwise) {
    if (holds) return;
    constexpr std::array kinds{"PUT", "acked PUT", "lazy PUT", "GET"};
    world_.fail("%s %" PRIu64 " of %u bytes from %s to %s, started at %.6f s, %s: %s",
                kinds[static_cast<unsigned>(message.plan.kind)], message.id, message.plan.length,
                NidText{message.from->nid()}.c_str(), NidText{message.to->nid()}.c_str(),
                std::chrono::duration<double>{message.started}.count(),
                message.ended ? name(message.event.status) : "under way", otherwise);
}

void Traffic::on_event(SimNode& node, const Event& event) {
    if (event.type == EventType::unlinked) return;
    const bool arrival = event.type == EventType::put || event.type == EventType::get;
    const std::uint64_t id = !arrival                       ? event.user
                             : event.type == EventType::put ? event.header_data
                                                            : event.match_bits;
    if (id == 0 || id > messages_.size()) return world_.fail("an event names no message");
    Message& message = messages_[id - 1];
    require(&node == (arrival ? message.to : message.from), message, "another node has its event");
    arrival ? on_arrival(message, event) : on_end(message, event);
}

void Traffic::on_end(Message& message, const Event& event) {
    if (message.ended || !event.last) return require(false, message, "it has a second event");
    message.ended = true;
    message.event = event;
    --under_way_;

    Tick due = message.started + message.plan.timeout + deadline_slack;
    for (const auto& [until, duration] : stations_[message.from].excuses) {
        if (until >= message.started) due += duration;
    }
    require(world_.now() <= due, message, "it ended long after its deadline");
    require(!message.from->exposes(message.buffer), message, "a peer can still reach its buffer");
    const bool unlucky = event.status == Errc::disconnected && may_meet_a_move(message);
    require(event.ok() || !flawless || unlucky, message, "nothing gave it a reason to fail");
    if (event.ok()) require(event.length == message.plan.length, message, "its length is wrong");
    if (event.ok() && message.plan.kind == Kind::get) {
        const auto source = stations_[message.to].source.subspan(message.offset, event.length);
        require(std::ranges::equal(message.buffer, source), message, "it fetched the wrong bytes");
    }
    fill(message.buffer, reuse_seed(message));
}

void Traffic::on_arrival(Message& message, const Event& event) {
    require(++message.arrivals == 1, message, "it arrived twice");
    require(event.ok() || !flawless || may_meet_a_move(message), message,
            "nothing gave its arrival a reason to fail");
    if (event.type != EventType::put) return;
    const auto sink =
        stations_[message.to].inbox.bytes.subspan(message.offset, message.plan.length);
    require(!message.to->exposes(sink), message, "its sink was reported while still granted");
    if (!event.ok()) return;
    require(event.length == sink.size() && holds_pattern(sink, message.id), message,
            "it brought the wrong bytes");
    check_order(message);
}

/// Order is promised only for small messages that share a queue and a connection.
void Traffic::check_order(const Message& message) {
    const SimNode &from = *message.from, &to = *message.to;
    Stream& stream = streams_[{from.nid().address(), to.nid().address()}];
    if (message.plan.kind == Kind::lazy_put || message.plan.length > max_unregistered ||
        message.plan.via != InterfaceId::any || from.shard_count() > 1 || from.nids().size() > 1 ||
        to.nids().size() > 1 || stream.connections.size() > 1) {
        return;
    }
    require(std::exchange(stream.last_arrival, message.id) < message.id, message,
            "it was overtaken");
}

void Traffic::report_unended() {
    for (const Message& message : messages_) require(message.ended, message, "it never ended");
}

void Traffic::check_deliveries() {
    for (const Message& message : messages_) {
        if (message.abandoned) continue;
        const Event& event = message.event;
        require(holds_pattern(message.buffer, reuse_seed(message)), message,
                "its buffer changed after its last event");
        require(event.ok() || event.maybe_delivered || message.arrivals == 0, message,
                "it arrived, though its sender was told that it cannot have");
        const bool proven = event.ok() && (flawless || event.type != EventType::sent);
        require(
            !proven || message.arrivals == 1 || message.target_life != stations_[message.to].life,
            message, "its target had no event");
    }
}

}  // namespace ulnet::sim
