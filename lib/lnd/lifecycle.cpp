// A connection's life on its shard: adoption, establishment, deadlines and closing.

#include <cinttypes>
#include <utility>

#include "lnd/engine.hpp"

namespace ulnet::lnd {
namespace {

/// How long a misplaced connection may stay busy before its peer is refused further credits.
constexpr Tick misplaced_patience = std::chrono::seconds{2};
/// Its successor cannot open before it closes, and messages do not wait long for that.
constexpr Tick misplaced_limit = std::chrono::seconds{4};
constexpr Tick misplaced_quiet = std::chrono::milliseconds{150};

bool waited(const List<Transfer>& queue, Tick since) noexcept {
    return !queue.empty() && queue.front().since < since;
}

}  // namespace

void Engine::handle(const Command& command) noexcept {
    using Kind = Command::Kind;
    Connection* connection = command.connection;
    switch (command.kind) {
        case Kind::adopt:
            return adopt(*connection);
        case Kind::establish:
            return establish(*connection, command.terms);
        case Kind::retire:
            connection->retiring = true;
            return schedule_if_needed(*connection);
        case Kind::close:
            if (command.stale) {
                connection->delivers = false;
                connection->held.clear();
            }
            return close(*connection, command.error);
        case Kind::drain:
            connection->state = ConnectionState::draining;
            dirty_devices_ |= 1U << connection->device;
            return queues_[connection->device]->drain(*connection->lane);
        case Kind::adjust:
            connection->traced = command.traced;
            connection->withholding = command.withholding;
            return schedule_if_needed(*connection);
        case Kind::dial_failed:
            if (Link* link = upper_.link_for(command.interface, command.remote, false)) {
                if (command.final) link->dialling = false;
                if (!link->connected()) upper_.link_troubled(*link, command.error, command.final);
            }
            return;
        case Kind::hurry:
            if (Link* link = upper_.link_for(command.interface, command.remote, false)) {
                for (Connection& each : link->adopted) each.hurried = true;
            }
            return;
        case Kind::attach_device:
            queues_[command.device] = command.queue;
            devices_ = std::max(devices_, command.device + 1U);
            return;
        case Kind::detach_device:
            queues_[command.device] = nullptr;
            devices_detached_ |= 1U << command.device;
            chores_ |= tell;
            return;
    }
}

void Engine::adopt(Connection& connection) noexcept {
    connection.link = upper_.link_for(connection.interface, connection.remote, true);
    if (connection.link == nullptr) return owe_notice(connection, Notice::Kind::released);
    connection.link->adopted.push_back(connection);
    connections_.push_back(connection);
    queues_[connection.device]->adopt(*connection.lane, &connection);
    owe_notice(connection, Notice::Kind::adopted);
}

void Engine::establish(Connection& connection, const Terms& terms) noexcept {
    Link& link = *connection.link;
    // Management takes the request for a connection as met, even if this one has failed already.
    link.dialling = false;
    leave<Telling>(link);
    schedule(link);
    if (connection.state != ConnectionState::connecting) return;

    connection.state = ConnectionState::established;
    connection.terms = terms;
    connection.credits = connection.reserved = terms.depth;
    connection.must_agree = connection.dialled && terms.features != 0;
    ++counters_.connections_opened;
    link.connections.push_back(connection);
    if (connection.must_agree) post_agreement(connection);
    const std::uint64_t before = std::exchange(link.remote_stamp, terms.remote_stamp);
    upper_.link_up(link, before != 0 && before != terms.remote_stamp);

    // Early requests go round to the back, and so stay in order.
    for (std::size_t early = connection.held.size(); early > 0 && connection.delivers; --early) {
        Frame frame = connection.held.front();
        connection.held.pop_front();
        arrive(connection, frame);
    }
    wake();
}

void Engine::reject_peer(Connection& connection, const char* what) noexcept {
    if (!connection.delivers) return;
    connection.delivers = false;
    connection.held.clear();
    if (connection.state > ConnectionState::established) return;
    ++counters_.malformed;
    log_.warning(now_, "closing connection %" PRIu64 " to %s, which sent %s", connection.id,
                 NidText{connection.remote}.c_str(), what);
    close(connection, Errc::malformed);
}

void Engine::close(Connection& connection, Errc why) noexcept {
    if (connection.state > ConnectionState::established) return;
    const bool was_established = connection.established();
    Link& link = *connection.link;
    make_way(connection);
    connection.state = ConnectionState::closing;
    connection.why_closed = why;
    owe_notice(connection, Notice::Kind::stopped);
    if (!was_established) {
        connection.delivers = false;
        return connection.held.clear();
    }
    ++counters_.connections_closed;
    leave<OnLink>(connection);
    // A response may take any of a link's connections, so any of these may be lost with this one.
    connection.orphans.splice(connection.orphans.end(), link.awaiting);
    schedule(link);
    if (why != Errc::cancelled) upper_.link_troubled(link, why, false);
}

void Engine::close_all(Link& link, Errc why) noexcept {
    while (link.connected()) close(link.connections.front(), why);
}

/// Frames that had arrived are delivered first, since their sender may have been told that they
/// did.
void Engine::release_if_done(Connection& connection) noexcept {
    if (!connection.drained || !listed<OnShard>(connection)) return;
    // Their buffers must not wait for room in somebody else's queue.
    fail_transfers(connection);
    if (!connection.held.empty()) return;
    while (Carried* carried = take_first(connection.orphans))
        finish(*carried, connection.failure());
    leave<Stalled>(connection);
    leave<OnShard>(connection);
    leave<Adopted>(connection);
    owe_notice(connection, Notice::Kind::released);
    wake();
}

void Engine::fail_transfers(Connection& connection) noexcept {
    const Errc why = connection.failure();
    while (Carried* carried = take_first(connection.in_flight)) finish(*carried, why);
    for (List<Transfer>* queue : {&connection.revoking, &connection.answers, &connection.sinks,
                                  &connection.rendezvous, &connection.offered}) {
        while (Transfer* transfer = take_first(*queue)) {
            const bool settled =
                transfer->stage != Stage::offered && transfer->step == Transfer::Step::revoke;
            finish(*transfer, settled ? transfer->failure : why);
        }
    }
}

const char* Engine::overdue(Connection& connection) noexcept {
    const Tick limit = connection.terms.timeout;
    const bool blocked = !connection.has_credit() && !connection.link->backlog.empty();
    if (connection.sends.observe(connection.uncompleted() != 0, connection.frames_completed,
                                 now_) >= limit) {
        return "a send has not completed";
    }
    if (connection.credit_wait.observe(blocked, connection.requests_sent, now_) >= limit) {
        return "no credit has come back";
    }
    if (waited(connection.rendezvous, now_ - limit)) return "a transfer has had no answer";
    if (waited(connection.answers, now_ - limit) || waited(connection.sinks, now_ - limit)) {
        return "a transfer has not been able to start";
    }
    return nullptr;
}

void Engine::scan() noexcept {
    retry_held();
    for_each_removable(connections_, [&](Connection& connection) {
        if (connection.drained) {
            // Nobody has made room for what it brought.
            const Tick patience = connection.hurried ? Tick{} : connection.terms.timeout;
            if (connection.hold.observe(true, 0, now_) >= patience) {
                connection.held.clear();
            }
            return release_if_done(connection);
        }
        if (!connection.established()) return;
        if (const char* cause = overdue(connection)) {
            log_.warning(now_, "closing connection %" PRIu64 " to %s: %s in time", connection.id,
                         NidText{connection.remote}.c_str(), cause);
            return close(connection, Errc::timed_out);
        }
        const Tick keepalive = connection.terms.keepalive;
        if (keepalive != Tick{} &&
            connection.silence.observe(true, connection.frames_sent, now_) >= keepalive) {
            connection.keepalive_due = true;
            schedule(*connection.link);
        }
        if (connection.link->misplaced) evict_if_misplaced(connection);
    });
}

/// Closing under load would fail the peer's messages, so wait for a lull, and make one if need be.
void Engine::evict_if_misplaced(Connection& connection) noexcept {
    const Link& link = *connection.link;
    const bool idle = connection.idle() && connection.offered.empty() && link.backlog.empty() &&
                      link.awaiting.empty();
    const std::uint64_t frames = connection.frames_sent + connection.frames_received;
    if (connection.traffic.observe(idle, frames, now_) >= misplaced_quiet ||
        now_ - link.misplaced_since >= misplaced_limit) {
        return close(connection, Errc::cancelled);
    }
    if (now_ - link.misplaced_since >= misplaced_patience) connection.evicting = true;
}

void Engine::owe_notice(Connection& connection, Notice::Kind kind) noexcept {
    connection.untold |= 1U << static_cast<unsigned>(kind);
    if (!listed<Telling>(connection)) connections_to_tell_.push_back(connection);
    chores_ |= tell;
}

void Engine::request_dial(Link& link) noexcept {
    if (std::exchange(link.dialling, true)) return;
    if (!listed<Telling>(link)) links_to_dial_.push_back(link);
    chores_ |= tell;
}

/// Connections go first, so that management knows of a loss before it is asked to make it good.
void Engine::send_notices() noexcept {
    while (Connection* connection = take_first(connections_to_tell_)) {
        // After `released` the connection is management's, so it is not touched again.
        for (unsigned untold = std::exchange(connection->untold, 0); untold != 0;
             untold &= untold - 1) {
            const auto kind = static_cast<Notice::Kind>(std::countr_zero(untold));
            if (!uplink_.tell({kind, connection, connection->why_closed})) {
                connection->untold = untold;
                return connections_to_tell_.push_front(*connection);
            }
        }
    }
    while (!links_to_dial_.empty()) {
        const Link& link = links_to_dial_.front();
        if (!uplink_.tell(
                {.kind = Notice::Kind::dial, .interface = link.interface, .remote = link.remote})) {
            return;
        }
        links_to_dial_.pop_front();
    }
    for (; devices_detached_ != 0; devices_detached_ &= devices_detached_ - 1) {
        const auto device = static_cast<std::uint8_t>(std::countr_zero(devices_detached_));
        if (!uplink_.tell({.kind = Notice::Kind::device_detached, .device = device})) return;
    }
    chores_ &= ~tell;
}

}  // namespace ulnet::lnd
