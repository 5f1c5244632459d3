#include "lnet/rails.hpp"

#include <algorithm>
#include <tuple>

#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

constexpr unsigned max_doublings = 20;

bool sound(const Path& path) noexcept { return path.connected() && path.health == full_health; }

}  // namespace

void Rails::change(const LocalInterface& interface) noexcept {
    interfaces_[interface.id] = interface;
    id_limit_ = std::max(id_limit_, interface.id + 1U);
    stack_.peers.invalidate_choices();
    stack_.peers.paths().for_each([&](Path& path) {
        if (path.interface != interface.id) return;
        if (interface.up) {
            path.unanswered_probes = 0;
            path.next_probe = {};
        } else {
            evacuate(path, Errc::interface_down, !interface.exists());
        }
        // Management has closed its connections by now.
        if (!interface.exists()) stack_.peers.destroy(path);
    });
}

bool Rails::is_local(Nid nid) const noexcept {
    return std::ranges::any_of(interfaces_, [&](const auto& each) { return each.nid == nid; });
}

Rails::Choice Rails::choose_direct(Peer& peer, Demand demand) noexcept {
    const bool pinned = demand.via != InterfaceId::any;
    const bool multi_rail = peer.node().multi_rail;
    const auto rank = [&](const Path& path) {
        const LocalInterface& local = interfaces_[path.interface];
        // A peer that is not Multi-Rail takes each of our NIDs for another node, so keep to one.
        const std::uint64_t load =
            multi_rail ? std::uint64_t{path.load()} * 65536 / local.credits : 0;
        return std::tuple{!local.up,
                          !path.connected(),
                          path.failed,
                          full_health - path.health,
                          std::max(local.numa_distance, stack_.global.numa_range),
                          load,
                          multi_rail ? path.last_used : local.seniority};
    };
    Choice choice;
    unsigned candidates = 0;
    const auto consider = [&](Peer& alias) {
        for (const LocalInterface& local : std::span{interfaces_}.first(id_limit_)) {
            if (!local.exists() || local.nid.net() != alias.nid.net()) continue;
            if (pinned && InterfaceId{local.id} != demand.via) continue;
            ++candidates;
            Path* path = stack_.peers.obtain_path(alias, local, stack_.now());
            if (path == nullptr) {
                choice.failure = Errc::exhausted;
            } else if (choice.path == nullptr || rank(*path) < rank(*choice.path)) {
                choice.path = path;
            }
        }
    };
    const bool free = multi_rail && !demand.exact_nid;
    if (free) {
        for_each_alias(peer, consider);
    } else {
        consider(peer);
    }
    if (choice.path == nullptr) return choice;

    choice.destination = choice.path->remote;
    if (pinned || demand.exact_nid) return choice;
    if (candidates == 1 && peer.held.empty() && stack_.discovery.lets_pass(peer)) {
        peer.only_path = choice.path;
        peer.only_path_generation = stack_.peers.generation();
    } else if (candidates > 1 && free) {
        for_each_path(peer, [&](Path& path) {
            if (!sound(path) && !listed<Recovering>(path)) recovering_.push_back(path);
        });
    }
    return choice;
}

Rails::Choice Rails::choose(Peer& peer, Demand demand) noexcept {
    std::optional<Net> through;
    if (demand.via != InterfaceId::any) {
        const auto id = static_cast<unsigned>(demand.via);
        if (id >= max_interfaces || !interfaces_[id].exists())
            return {.failure = Errc::interface_down};
        through = interfaces_[id].nid.net();
    }
    Choice choice = choose_direct(peer, demand);
    for_each_alias(peer, [&](const Peer& alias) {
        if (choice.path != nullptr || choice.failure != Errc::no_route) return;
        if (&alias != &peer && (demand.exact_nid || !peer.node().multi_rail)) return;
        const std::optional<Nid> hop = stack_.routes.choose(alias.nid.net(), through);
        if (!hop) return;
        Peer* gateway = stack_.peers.obtain(*hop, stack_.now());
        choice = gateway != nullptr ? choose_direct(*gateway, {.via = demand.via})
                                    : Choice{.failure = Errc::exhausted};
        choice.destination = alias.nid;
    });
    return choice;
}

Path* Rails::choose_unrouted(Peer& peer) noexcept {
    return stack_.discovery.lets_pass(peer) ? choose_direct(peer, {}).path : nullptr;
}

/// Moves a message that has never left to a better path, if there is one.
bool Rails::reroute(Operation& operation, const Path& from, bool last_chance) noexcept {
    Peer* peer = operation.is_request() ? stack_.peers.find(operation.peer) : nullptr;
    if (peer == nullptr || peer->place != Peer::Place::here) return false;
    // A routed peer has no path to keep it from being evicted to make room for its gateway.
    peer->last_obtained = stack_.now();
    const Choice choice = choose(*peer, Initiator::demand_of(operation));
    if (choice.path == nullptr || choice.path == &from) return false;
    // Only a path that has failed too costs a try, so every rail gets its chance.
    if (choice.path->failed || !interfaces_[choice.path->interface].up) {
        if (!last_chance || operation.resends >= stack_.global.retry_count) return false;
        ++operation.resends;
    }
    ++stack_.counters.resends;
    stack_.engine.withdraw(operation);
    stack_.initiator.send(operation, choice);
    return true;
}

/// If `final`, what has nowhere else to go fails.
void Rails::evacuate(Path& path, Errc error, bool final) noexcept {
    path.peer->last_obtained = stack_.now();
    // Counted, because one that is dispatched again may come back to the end of this backlog.
    auto next = path.backlog.begin();
    for (std::uint32_t left = path.backlog_size; left > 0; --left) {
        auto& operation = static_cast<Operation&>(*next++);
        if (reroute(operation, path, final) || !final) continue;
        stack_.engine.withdraw(operation);
        if (error == Errc::wrong_shard && operation.role == Operation::Role::own) {
            stack_.initiator.dispatch(operation);
        } else {
            stack_.reporter.conclude(operation, error);
        }
    }
}

void Rails::connected(Path& path) noexcept {
    path.failed = false;
    // With no other rail to prefer, nothing would ever ping it back to health.
    if (!listed<Recovering>(path)) path.health = full_health;
    path.unanswered_probes = 0;
    path.next_probe = {};
    for_each_path(*path.peer, [&](Path& other) {
        if (!other.connected()) evacuate(other, Errc::ok, false);
    });
}

void Rails::troubled(Path& path, Errc error, bool final) noexcept {
    Peer& peer = *path.peer;
    if (error == Errc::wrong_shard) {
        if (peer.place == Peer::Place::here) stack_.discovery.doubt_place(peer);
    } else if (!path.connected()) {
        // One outage counts once, however many dials fail during it.
        if (!std::exchange(path.failed, true)) {
            path.health -= std::min(path.health, stack_.global.health_sensitivity);
        }
        bool reachable = false;
        for_each_path(peer, [&](const Path& each) { reachable = reachable || each.connected(); });
        if (!reachable) stack_.routes.lost(peer, stack_.now());
    }
    if (!path.connected()) evacuate(path, error, final);
}

void Rails::recover() noexcept {
    for_each_removable(recovering_, [&](Path& path) {
        if (sound(path) || path.peer->place != Peer::Place::here) return leave<Recovering>(path);
        if (path.probing || path.next_probe > stack_.now() || !interfaces_[path.interface].up)
            return;
        path.probing = true;
        if (!stack_.initiator.probe(Probe::recovery, path.remote, InterfaceId{path.interface})) {
            path.probing = false;
        }
    });
}

void Rails::probe_ended(Path& path, Errc status) noexcept {
    const GlobalSettings& global = stack_.global;
    std::chrono::seconds pause{global.recovery_interval};
    path.probing = false;
    if (status == Errc::ok) {
        const unsigned gain =
            global.health_sensitivity == 0 ? full_health : global.health_sensitivity;
        path.health = std::min(full_health, path.health + gain);
        path.unanswered_probes = 0;
    } else {
        pause = std::min(pause * (1 << path.unanswered_probes),
                         std::chrono::seconds{global.max_recovery_ping_interval});
        if (path.unanswered_probes < max_doublings) ++path.unanswered_probes;
    }
    path.next_probe = stack_.now() + pause;
}

}  // namespace ulnet::lnet
