#include "sim/random/mischief.hpp"

#include "base/log.hpp"

namespace ulnet::sim {

void Mischief::note(const char* what, Nid nid, Tick duration) {
    if (!world_.verbose) return;
    log::notice("trace: FAULT at %s: %s, for %.6f s", NidText{nid}.c_str(), what,
                std::chrono::duration<double>{duration}.count());
}

void Mischief::undo_after(Tick duration, std::function<void()> undo) {
    over_at_ = std::max(over_at_, world_.now() + duration);
    world_.clock.after(duration, std::move(undo));
}

void Mischief::delay(SimNode& node, SimNode& other) {
    hold_up(node, other, world_.random.pick<Tick>({10us, 100us, 2ms, 30ms}));
}

void Mischief::damage(SimNode& node, SimNode& other) {
    Random& random = world_.random;
    traffic_.flawless = false;
    const Tick duration = random.between(1us, random.pick<Tick>({50us, 2ms, 100ms, 1s, 8s}));
    switch (random.below(10)) {
        case 0:
        case 1:
            return hold_up(node, other, duration);
        case 2:
        case 3:
            return damage_fabric(node, other, duration);
        case 4:
        case 5:
            return damage_connection(node, other);
        case 6:
            return damage_host(node, duration);
        case 7:
            return restart(node, duration);
        default:
            return inject_fault(node, other, duration);
    }
}

void Mischief::hold_up(SimNode& node, SimNode& other, Tick duration) {
    Random& random = world_.random;
    const Nid local = any_nid_of(node);
    Way& way = world_.way(local, any_nid_of(other));
    over_at_ = std::max(over_at_, world_.now() + duration);
    switch (random.below(10)) {
        case 0:
            note("slow requests", local, duration);
            return set_for<Tick>(duration, way.request_delay, duration, {});
        case 1:
            note("slow look-ups", local, duration);
            return set_for<Tick>(duration, way.resolve_delay, duration, {});
        case 2:
            note("late last handshake packets", local, duration);
            return set_for<Tick>(duration, way.last_handshake_delay, duration, {});
        case 3:
            note("a slow way", local, duration);
            return set_for<Tick>(duration, way.jitter, duration / 8, world_.default_way.jitter);
        case 4:
            note("a shard stalls", local, duration);
            traffic_.excuse(node, duration);
            return node.stall_shard(random.below(node.shard_count()), duration);
        case 5:
            note("management stalls", local, duration);
            traffic_.excuse(node, duration);
            return node.stall_management(duration);
        case 6:
            note("events are not read", local, duration);
            traffic_.excuse(node, duration);
            node.reads_events = false;
            return undo_after(duration, [&node] {
                node.reads_events = true;
                node.wake();
            });
        default:
            Port& port = world_.port(local);
            if (!busy_.insert(&port).second) return;
            const auto resource = static_cast<Resource>(random.below(resource_count));
            note("a shared resource runs short", local, duration);
            undo_after(duration, [this, &port, resource, usual = port.limit(resource)] {
                port.limit(resource, usual);
                busy_.erase(&port);
            });
            port.limit(resource, random.below(2));
    }
}

void Mischief::damage_fabric(SimNode& node, SimNode& other, Tick duration) {
    const Nid local = any_nid_of(node), remote = any_nid_of(other);
    Way& way = world_.way(local, remote);
    switch (world_.random.below(6)) {
        case 0:
            note("a cut both ways", local, duration);
            set_for(duration, world_.way(remote, local).cut, true, false);
            return set_for(duration, way.cut, true, false);
        case 1:
            note("a cut one way", local, duration);
            return set_for(duration, way.cut, true, false);
        case 2:
            note("isolation", local, duration);
            return set_for(duration, world_.port(local).isolated, true, false);
        case 3:
            note("lost requests", local, duration);
            return set_for(duration, way.loses_requests, true, false);
        case 4:
            note("failing look-ups", local, duration);
            return set_for(duration, way.resolve_error, Errc::unreachable, Errc::ok);
        default:
            note("stale refusals", local, duration);
            return set_for(duration, way.stale_refusals, 3U, 0U);
    }
}

void Mischief::damage_connection(SimNode& node, SimNode& other) {
    using Event = driver::DeviceEvent::Kind;
    Random& random = world_.random;
    const Nid local = any_nid_of(node);
    const std::vector<Endpoint*> ends = world_.port(local).endpoints();
    if (ends.empty()) return;
    Endpoint& end = *ends[random.below(ends.size())];
    switch (random.below(5)) {
        case 0:
            note("a connection breaks", local, {});
            return end.sever();
        case 1:
            note("a lane fails", local, {});
            return end.fail(Errc::device_failure);
        case 2:
            note("a stray failure event", local, {});
            return end.inject(Event::failed, Errc::unreachable);
        case 3:
            if (!end.usable()) return;
            note("a stray event", local, {});
            return end.inject(
                random.pick({Event::established, Event::rejected, Event::stale, Event::resolved}));
        default:
            note("disconnect", local, {});
            std::ignore = node.management().disconnect(any_nid_of(other));
    }
}

void Mischief::damage_host(SimNode& node, Tick duration) {
    const Nid local = any_nid_of(node);
    Port& port = world_.port(local);
    switch (world_.random.below(5)) {
        case 0:
            note("link down", local, duration);
            port.set_link(false);
            return undo_after(duration, [&port] { port.set_link(true); });
        case 1:
            note("device removed", local, duration);
            port.set_present(false);
            return undo_after(duration, [&port] { port.set_present(true); });
        case 2:
            note("no more lanes", local, duration);
            return set_for(duration, port.hardware.max_lanes, world_.random.below(3), unlimited);
        case 3:
            return replace_interface(node, duration);
        default:
            note("queues cancelled", local, {});
            for (unsigned shard = 0; shard < node.shard_count(); ++shard)
                node.queue(shard).cancel();
            traffic_.serve(node);
    }
}

void Mischief::inject_fault(SimNode& node, SimNode& other, Tick duration) {
    using enum Fault::Kind;
    Random& random = world_.random;
    const Fault fault{.kind = random.pick({drop_connection, reject_connects, delay_connects,
                                           withhold_credits, starve_pool, starve_pool}),
                      .peer = any_nid_of(other),
                      .count = random.pick({0U, 1U, 3U}),
                      .reject_as = static_cast<RejectAs>(random.below(4)),
                      .delay = std::chrono::milliseconds{random.pick({1, 50, 2000})},
                      .pool = random.pick({"operations", "responses", "responses", "batches",
                                           "lazy_blocks", "peers", "paths", "frames"})};
    constexpr std::array names{"drop_connection", "reject_connects", "delay_connects",
                               "withhold_credits"};
    note(fault.kind == starve_pool ? fault.pool.c_str() : names[static_cast<unsigned>(fault.kind)],
         node.nid(), duration);
    std::ignore = node.management().inject(fault);
    undo_after(duration, [&node] {
        if (node.running()) node.management().clear_faults();
    });
}

void Mischief::restart(SimNode& node, Tick duration) {
    const unsigned how = world_.random.below(4);
    if (busy_.contains(&node)) return;
    note(how == 0 ? "stop" : how == 1 ? "power cut" : "kill", node.nid(), duration);
    traffic_.forget(node);
    if (how == 0) {
        traffic_.clear_lazy_portal(node);
        // What is on its way to the test is not its concern any more.
        const auto listener = std::exchange(node.on_event, [](unsigned, const Event&) {});
        node.stop();
        node.on_event = listener;
    } else {
        node.kill(how == 1);
    }
    undo_after(duration, [this, &node] {
        for (const Nid nid : node.nids()) world_.port(nid).set_present(true);
        node.start();
        traffic_.serve(node);
    });
}

void Mischief::replace_interface(SimNode& node, Tick duration) {
    const unsigned rail = world_.random.below(node.nids().size());
    if (!busy_.insert(&node).second) return;
    note("interface removed", node.nid(rail), duration);
    std::ignore = node.management().remove_interface(node.nid(rail));
    undo_after(duration,
               [this, &node, rail] { restore_interface(node, node.settings.interfaces[rail]); });
}

void Mischief::restore_interface(SimNode& node, const InterfaceSettings& interface) {
    if (!node.management().removing() && node.management().add_interface(interface)) {
        busy_.erase(&node);
    } else {
        undo_after(100ms, [this, &node, &interface] { restore_interface(node, interface); });
    }
}

}  // namespace ulnet::sim
