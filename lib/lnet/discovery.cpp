#include "lnet/discovery.hpp"

#include <algorithm>

#include <boost/container/static_vector.hpp>

#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using Place = Peer::Place;
using Step = Peer::Step;

/// A ping that a connection took with it says nothing of the peer, up to a point.
constexpr unsigned max_lost_pings = 8;

/// A node's shm NIDs and its other NIDs are two nodes to the world: a stock peer must not see
/// the first, and two lists that overlapped would keep replacing each other.
bool is_shm(Net net) noexcept { return net.type() == NetType::shm; }

bool is_grouped_as(const Peer& peer, const NidSet& node) noexcept {
    unsigned count = 0;
    bool same = peer.primary->nid == node.nids.front();
    for_each_alias(peer, [&](const Peer& alias) {
        same = same && node.contains(alias.nid);
        ++count;
    });
    return same && count == node.count;
}

}  // namespace

bool Discovery::lets_pass(const Peer& peer) const noexcept {
    return peer.place == Place::here && (peer.node().known || !stack_.global.discovery);
}

void Discovery::refresh(Peer& peer) noexcept {
    if (peer.step != Step::pinging) peer.wants_ping = true;
    attend(peer);
}

bool Discovery::busy_with(const Peer& peer) noexcept {
    bool busy = false;
    for_each_alias(peer, [&](const Peer& alias) {
        busy = busy || alias.step != Step::none || alias.wants_ping || alias.wants_push;
    });
    return busy;
}

void Discovery::doubt_place(Peer& peer) noexcept {
    peer.place = Place::unknown;
    stack_.peers.invalidate_choices();
    attend(peer);
}

bool Discovery::run() noexcept {
    List<Peer, Due> turn;
    turn.swap(due_);
    bool moved = false;
    while (Peer* peer = take_first(turn)) moved = advance(*peer) || moved;
    return moved;
}

bool Discovery::advance(Peer& peer) noexcept {
    peer.last_obtained = stack_.now();
    if (peer.place == Place::unknown) {
        if (stack_.neighbours.tell({.kind = Notice::Kind::locate, .subject = peer.nid})) {
            peer.place = Place::asked;
        }
    } else if (peer.place == Place::elsewhere) {
        peer.wants_ping = peer.wants_push = false;
        peer.failure = Errc::ok;
        stack_.initiator.release(peer);
        if (!peer.held.empty()) attend(peer);
    } else if (peer.place == Place::here) {
        const Errc failure = std::exchange(peer.failure, Errc::ok);
        if (failure != Errc::ok && !peer.node().known) stack_.initiator.fail_held(peer, failure);
        if (peer.step == Step::none) take_next_step(peer);
        stack_.initiator.release(peer);
    }
    if (peer.place == Place::unknown) attend(peer);
    return !listed<Due>(peer);
}

void Discovery::take_next_step(Peer& peer) noexcept {
    Peer::Traits& node = peer.node();
    // A node that is stopping has nothing to say.
    if (std::ranges::none_of(stack_.rails.interfaces(), &LocalInterface::up))
        peer.wants_push = false;
    if (peer.wants_ping || peer.wants_push) {
        const bool ping = peer.wants_ping;
        bool& wanted = ping ? peer.wants_ping : peer.wants_push;
        // A probe can fail before it returns, so the record is made ready for that first.
        wanted = false;
        peer.step = ping ? Step::pinging : Step::pushing;
        if (!ping) node.pushed = sequence_;
        if (stack_.initiator.probe(ping ? Probe::discovery : Probe::push, peer.nid)) return;
        wanted = true;
        peer.step = Step::none;
        return attend(peer);
    }
    if (!node.answered || busy_with(peer) || std::exchange(node.known, true)) return;
    for_each_alias(peer, [&](Peer& alias) { attend(alias); });
}

void Discovery::place(const Placement& placement) noexcept {
    Peers& peers = stack_.peers;
    const bool ours = placement.shard == stack_.shard;
    boost::container::static_vector<Peer*, max_peer_nids> members;
    for (const Nid nid : placement.node.all()) {
        // Another shard's peer is not worth an eviction.
        const bool wanted = ours || !peers.pool().full() || peers.find(nid) != nullptr;
        if (Peer* peer = wanted ? peers.obtain(nid, stack_.now()) : nullptr)
            members.push_back(peer);
    }
    if (members.empty()) return;
    peers.group({members.data(), members.size()});

    Peer::Traits& node = members.front()->traits;
    node.configured = placement.configured;
    node.multi_rail = placement.multi_rail || (node.multi_rail && !placement.configured);
    for (Peer* peer : members) {
        if (!ours && std::exchange(peer->named, false)) stack_.portals.unlink_for(*peer);
        peer->place = ours ? Place::here : Place::elsewhere;
        peer->owner = placement.shard;
        if (peer->step == Step::grouping && peer->nid == placement.answers) peer->step = Step::none;
        for (Path& path : peer->paths) {
            if (!std::exchange(path.misplaced, !ours)) path.misplaced_since = stack_.now();
        }
        attend(*peer);
    }
}

void Discovery::push_if_stale(Peer& peer) noexcept {
    const Peer::Traits& node = peer.node();
    if (!stack_.global.discovery || !node.takes_pushes || node.pushed == sequence_) return;
    peer.wants_push = true;
    attend(peer);
}

void Discovery::connected(Path& path, bool restarted) noexcept {
    Peer& peer = *path.peer;
    if (restarted) peer.node().pushed = 0;
    // It may have other NIDs now. If it dialled, it will say so by itself.
    if (restarted && peer.node().answered && path.connections.back().dialled) {
        refresh(peer);
    } else if (!restarted) {
        push_if_stale(peer);
    }
}

/// The peer knows that a rail is dead long before a connection on it times out.
void Discovery::leave_dead_rails(Peer& peer, const wire::PingInfo& info) noexcept {
    // A router also calls an interface down that has only been quiet.
    if ((info.features & wire::ping_routing_disabled) == 0) return;
    for (std::uint32_t i = 0; i < info.present; ++i) {
        const wire::PingInterface rail = info[i];
        for_each_path(peer, [&](Path& path) {
            if (path.remote != rail.nid) return;
            if (rail.up) {
                path.unanswered_probes = 0;
                path.next_probe = {};
            } else if (rail.nid != peer.nid) {
                stack_.engine.close_all(path, Errc::unreachable);
            }
        });
    }
}

void Discovery::learn(Peer& peer, const wire::PingInfo& info) noexcept {
    stack_.routes.heard(peer, info, stack_.now());
    if (!stack_.global.discovery) return;
    constexpr std::uint32_t both = wire::ping_multi_rail | wire::ping_discovery;
    Peer::Traits& node = peer.node();
    node.answered = true;
    node.takes_pushes = (info.features & both) == both;
    leave_dead_rails(peer, info);
    push_if_stale(peer);
    attend(peer);
    if (node.configured) return;

    Notice notice{.kind = Notice::Kind::group, .subject = peer.nid};
    for (std::uint32_t i = 0;
         node.takes_pushes && i < std::min<std::uint32_t>(info.present, max_peer_nids); ++i) {
        const Nid nid = info[i].nid;
        if (nid != any_nid && nid != loopback_nid && is_shm(nid.net()) == is_shm(peer.nid.net()) &&
            !stack_.rails.is_local(nid) && !notice.node.contains(nid)) {
            notice.node.add(nid);
        }
    }
    if (node.multi_rail != notice.node.contains(peer.nid)) stack_.peers.invalidate_choices();
    node.multi_rail = notice.node.contains(peer.nid);
    if (!node.multi_rail) notice.node = {1, {peer.nid}};
    if (is_grouped_as(peer, notice.node)) return;
    if (!stack_.neighbours.tell(notice)) return refresh(peer);
    if (peer.step == Step::none) peer.step = Step::grouping;
}

void Discovery::probe_ended(const Operation& probe, Errc status,
                            std::span<const std::byte> reply) noexcept {
    Peer* peer = stack_.peers.find(probe.peer);
    if (peer == nullptr) return;
    if (probe.probe == Probe::recovery) {
        Path* path = Peers::find_path(*peer, static_cast<unsigned>(probe.via));
        if (path != nullptr) stack_.rails.probe_ended(*path, status);
        return;
    }
    peer->step = Step::none;
    attend(*peer);
    if (probe.probe == Probe::push) {
        if (status != Errc::ok) peer->node().pushed = 0;
        return;
    }
    const auto info = status == Errc::ok ? wire::decode_ping_info(reply) : std::nullopt;
    const bool lost = status == Errc::wrong_shard ||
                      (status != Errc::ok && status != Errc::timed_out && probe.left);
    if (lost && peer->lost_pings++ < max_lost_pings) return refresh(*peer);
    peer->lost_pings = 0;
    if (info) return learn(*peer, *info);
    peer->failure = status == Errc::ok ? Errc::malformed : status;
    if (peer->node().configured) peer->node().known = true;
    stack_.routes.lost(*peer, stack_.now());
}

void Discovery::take_push(Nid source, std::span<const std::byte> info) noexcept {
    Peer* peer = stack_.peers.obtain(source, stack_.now());
    if (peer == nullptr) return;
    if (const auto decoded = wire::decode_ping_info(info)) return learn(*peer, *decoded);
    if (stack_.global.discovery) refresh(*peer);
}

void Discovery::announce() noexcept {
    auto interfaces = stack_.rails.interfaces();
    std::ranges::sort(interfaces, {}, &LocalInterface::seniority);
    const std::uint32_t features = wire::ping_ni_status | wire::ping_routing_disabled |
                                   wire::ping_multi_rail |
                                   (stack_.global.discovery ? wire::ping_discovery : 0);
    ++sequence_;
    for (const bool shm : {false, true}) {
        boost::container::static_vector<wire::PingInterface, max_interfaces> listed;
        for (const LocalInterface& each : interfaces) {
            if (each.exists() && !each.leaving && is_shm(each.nid.net()) == shm)
                listed.push_back({each.nid, each.up});
        }
        View& view = views_[shm ? 1 : 0];
        view.size = wire::encode_ping_info(features, sequence_, {listed.data(), listed.size()},
                                           view.bytes.data());
    }
    // The others are told when they are next connected.
    stack_.peers.pool().for_each([&](Peer& peer) {
        if (peer.primary != &peer || peer.place != Place::here) return;
        bool routed = true, connected = false;
        for_each_path(peer, [&](const Path& path) {
            routed = false;
            connected =
                connected || (path.connected() && stack_.rails.interfaces()[path.interface].up);
        });
        if (routed || connected) push_if_stale(peer);
    });
}

std::span<std::byte> Discovery::info_for(Net net) noexcept {
    View& view = views_[is_shm(net) ? 1 : 0];
    return {view.bytes.data(), view.size};
}

}  // namespace ulnet::lnet
