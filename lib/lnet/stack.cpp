#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using namespace std::chrono_literals;

constexpr Tick scan_period = 100ms;
/// For work that waits for room in a ring, whose reader does not wake its writer.
constexpr Tick retry_period = 1ms;

}  // namespace

Stack::Stack(Pools pools, const Surroundings& surroundings)
    : shard{surroundings.shard},
      operation_limit{surroundings.operation_limit},
      neighbours{surroundings.neighbours},
      operations{std::move(pools.operations)},
      responses{std::move(pools.responses)},
      batches{std::move(pools.batches)},
      tickets{std::move(pools.tickets)},
      queues{std::move(pools.queues)},
      lazy_blocks{std::move(pools.lazy_blocks)},
      fragments{std::move(pools.fragments)},
      engine{{*this, surroundings.uplink, surroundings.regions, fragments, surroundings.bounce,
              counters}},
      portals{std::move(pools.entries)},
      peers{std::move(pools.peers), std::move(pools.paths), neighbours} {}

bool Stack::turn_timers() noexcept {
    const bool expired = timers.turn(now(), [&](Timed& timed) { reporter.expire(timed); });
    if (now() < next_scan_) return expired;
    // Early, because this runs only when the wheel turns.
    next_scan_ = now() + scan_period * 9 / 10;
    engine.scan();
    rails.recover();
    // Gateways, and so all routed traffic, belong to the first shard.
    if (shard == 0) {
        routes.check(now(), [&](Nid gateway) {
            if (Peer* peer = peers.obtain(gateway, now())) discovery.refresh(*peer);
        });
    }
    return expired;
}

Tick Stack::next_deadline() const noexcept {
    const bool retrying = discovery.has_work() || engine.has_work();
    return timers.next_deadline(now() + (retrying ? retry_period : scan_period));
}

void Stack::configure(const GlobalSettings& settings) noexcept {
    const bool was_discovering = std::exchange(global, settings).discovery;
    peers.invalidate_choices();
    if (was_discovering == global.discovery) return;
    discovery.announce();
    peers.pool().for_each([&](Peer& peer) {
        if (!peer.held.empty()) discovery.attend(peer);
    });
}

const char* Stack::pool_name(unsigned index) noexcept {
    return index < pool_count ? pools()[index]->name() : "frames";
}

void Stack::starve(unsigned index, bool starved) noexcept {
    if (index < pool_count) {
        pools()[index]->starve(starved);
    } else {
        engine.starve_frames(starved);
    }
    engine.wake();
}

std::array<PoolBase*, Stack::pool_count> Stack::pools() noexcept {
    return {&operations, &responses,   &batches,   &tickets,      &portals.pool(),
            &queues,     &lazy_blocks, &fragments, &peers.pool(), &peers.paths()};
}

void Stack::destroy(Operation& operation) noexcept {
    (operation.role == Operation::Role::own ? operations : responses).destroy(operation);
    engine.wake();
}

lnd::Link* Stack::link_for(unsigned interface, Nid remote, bool create) noexcept {
    if (!create) return peers.find_path(remote, interface);
    Peer* peer = peers.obtain(remote, now());
    if (peer == nullptr) return nullptr;
    if (peer->place == Peer::Place::unknown) discovery.attend(*peer);
    return peers.obtain_path(*peer, rails.interfaces()[interface], now());
}

void Stack::link_up(lnd::Link& link, bool restarted) noexcept {
    rails.connected(static_cast<Path&>(link));
    discovery.connected(static_cast<Path&>(link), restarted);
}

void Stack::link_troubled(lnd::Link& link, Errc error, bool final) noexcept {
    rails.troubled(static_cast<Path&>(link), error, final);
}

lnd::Taken Stack::receive(lnd::Link& link, const wire::LnetHeader& header,
                          const std::byte* payload) noexcept {
    return responder.receive(static_cast<Path&>(link), header, payload);
}

lnd::Taken Stack::receive_records(lnd::Connection& connection, lnd::Frame& frame) noexcept {
    return responder.receive_records(connection, frame);
}

lnd::Transfer* Stack::make_transfer(lnd::Link& link, const wire::LnetHeader& header) noexcept {
    return responder.has_room_for(static_cast<Path&>(link), header) ? responses.make() : nullptr;
}

lnd::Taken Stack::requested(lnd::Transfer& transfer) noexcept {
    return responder.take_offer(static_cast<Operation&>(transfer));
}

void Stack::finished(lnd::Carried& carried, Errc status) noexcept {
    if (carried.is_transfer) {
        reporter.conclude(static_cast<Operation&>(carried), status);
    } else {
        reporter.conclude(static_cast<Batch&>(carried), status);
    }
}

void Stack::sent(lnd::Transfer& transfer) noexcept {
    auto& operation = static_cast<Operation&>(transfer);
    // One that is being cut short was only waiting for its memory, and may have no timer left.
    if (!operation.responded && operation.status == Errc::ok) return;
    engine.withdraw(operation);
    reporter.conclude(operation, operation.status);
}

}  // namespace ulnet::lnet
