#include "runtime/directory.hpp"

#include <algorithm>
#include <set>

namespace ulnet::runtime {

std::optional<unsigned> Directory::owner_of(Nid remote) const {
    const auto found = nodes_.find(remote);
    return found == nodes_.end() ? std::nullopt : found->second->shard;
}

Directory::RemoteNode& Directory::obtain(Nid nid) {
    NodePointer& node = nodes_[nid];
    if (!node) node = std::make_shared<RemoteNode>(RemoteNode{{{nid}, false}});
    return *node;
}

/// Gateways and the peers behind them share the first shard, since they share connections.
bool Directory::routed(const RemoteNode& node) const {
    return std::ranges::any_of(node.peer.nids, [&](Nid nid) {
        return std::ranges::any_of(routes_, [&](const RouteSettings& route) {
            return route.gateway == nid || route.net == nid.net();
        });
    });
}

lnet::Placement Directory::placement_of(const RemoteNode& node) {
    lnet::Placement placement{.shard = node.shard.value_or(0),
                              .multi_rail = node.peer.multi_rail,
                              .configured = node.configured.has_value()};
    for (const Nid nid : node.peer.nids) placement.node.add(nid);
    return placement;
}

/// Tells every shard, unless the node is left without one.
void Directory::assign(RemoteNode& node, std::optional<unsigned> shard) {
    if (node.shard) --loads_[*node.shard];
    node.shard = shard;
    if (!shard) return;
    if (routed(node)) node.shard = 0;
    ++loads_[*node.shard];
    postman_.broadcast(placement_of(node));
}

unsigned Directory::place(Nid nid, std::optional<unsigned> preferred) {
    RemoteNode& node = obtain(nid);
    if (!node.shard)
        assign(node, preferred.value_or(std::ranges::min_element(loads_) - loads_.begin()));
    return *node.shard;
}

/// Those of its NIDs that are not `leaving` become nodes of their own, on the same shard.
void Directory::dissolve(const NodePointer& node, std::span<const Nid> leaving) {
    const std::optional<unsigned> shard = node->shard;
    assign(*node, std::nullopt);
    for (const Nid nid : node->peer.nids) {
        nodes_.erase(nid);
        if (shard && std::ranges::find(leaving, nid) == leaving.end()) assign(obtain(nid), shard);
    }
}

/// The node stays where the first of its NIDs that has a shard is, or else goes to `shard`.
void Directory::regroup(PeerSettings peer, std::optional<std::uint64_t> configured,
                        std::optional<unsigned> shard) {
    std::optional<unsigned> present;
    for (const Nid nid : peer.nids) {
        const auto found = nodes_.find(nid);
        if (found == nodes_.end()) continue;
        const NodePointer old = found->second;
        if (!present) present = old->shard;
        dissolve(old, peer.nids);
    }
    const auto node = std::make_shared<RemoteNode>(RemoteNode{std::move(peer), configured});
    for (const Nid nid : node->peer.nids) nodes_[nid] = node;
    assign(*node, present ? present : shard);
}

void Directory::handle(unsigned shard, const lnet::Notice& notice) {
    using Kind = lnet::Notice::Kind;
    if (notice.kind == Kind::forget) {
        if (owner_of(notice.subject) != shard) return;
        const NodePointer node = nodes_[notice.subject];
        return node->configured ? assign(*node, std::nullopt) : dissolve(node, node->peer.nids);
    }
    const std::span<const Nid> nids = notice.node.all();
    const bool overruled = std::ranges::any_of(nids, [&](Nid nid) {
        const auto found = nodes_.find(nid);
        return found != nodes_.end() && found->second->configured;
    });
    if (notice.kind == Kind::group && !overruled) {
        regroup({{nids.begin(), nids.end()}, nids.size() > 1}, std::nullopt, shard);
    }
    place(notice.subject, shard);
    lnet::Placement answer = placement_of(obtain(notice.subject));
    if (notice.kind == Kind::group) answer.answers = notice.subject;
    postman_.send(shard, answer);
}

Result<> Directory::add_peers(std::span<const PeerSettings> peers) {
    std::unordered_map<Nid, Nid> primaries;
    for (const PeerSettings& peer : peers) {
        if (auto valid = validate(peer); !valid) return valid;
        for (const Nid nid : peer.nids) {
            if (primaries.emplace(nid, peer.nids.front()).second) continue;
            return fail(Errc::already_exists, to_string(nid) + " is given twice");
        }
    }
    for (const auto& [nid, primary] : primaries) {
        const auto found = nodes_.find(nid);
        if (found == nodes_.end() || !found->second->configured) continue;
        const Nid holder = found->second->peer.nids.front();
        const auto replacement = primaries.find(holder);
        if (replacement != primaries.end() && replacement->second == holder) continue;
        return fail(Errc::already_exists, to_string(nid) + " already belongs to the peer " +
                                              to_string(holder) + "; delete it there first");
    }
    for (const PeerSettings& peer : peers) regroup(peer, ++configurations_, std::nullopt);
    return {};
}

Result<> Directory::remove_peer(Nid primary) {
    const auto found = nodes_.find(primary);
    if (found == nodes_.end() || !found->second->configured ||
        found->second->peer.nids.front() != primary) {
        return fail(Errc::not_found,
                    "no configured peer has the primary NID " + to_string(primary));
    }
    dissolve(NodePointer{found->second}, {});
    return {};
}

std::vector<PeerSettings> Directory::configured_peers() const {
    std::map<std::uint64_t, const PeerSettings*> in_order;
    for (const auto& [nid, node] : nodes_) {
        if (node->configured) in_order.emplace(*node->configured, &node->peer);
    }
    std::vector<PeerSettings> peers;
    peers.reserve(in_order.size());
    for (const auto& [place, peer] : in_order) peers.push_back(*peer);
    return peers;
}

Result<> Directory::add_route(const RouteSettings& route) {
    if (std::ranges::any_of(routes_, [&](const RouteSettings& each) {
            return each.net == route.net && each.gateway == route.gateway;
        })) {
        return fail(Errc::already_exists, "there is already a route to " + to_string(route.net) +
                                              " through " + to_string(route.gateway));
    }
    if (routes_.size() == max_routes) {
        return fail(Errc::exhausted,
                    "a node can have at most " + std::to_string(max_routes) + " routes");
    }
    routes_.push_back(route);
    std::set<Nid> moving;
    for (const auto& [nid, node] : nodes_) {
        const bool affected = nid == route.gateway || nid.net() == route.net;
        if (affected && node->shard.value_or(0) != 0) moving.insert(node->peer.nids.front());
    }
    for (const Nid nid : moving) assign(obtain(nid), 0);
    postman_.broadcast(lnet::RouteChange{route, true});
    return {};
}

Result<> Directory::remove_route(Net net, Nid gateway) {
    const auto found = std::ranges::find_if(routes_, [&](const RouteSettings& each) {
        return each.net == net && each.gateway == gateway;
    });
    if (found == routes_.end()) {
        return fail(Errc::not_found,
                    "there is no route to " + to_string(net) + " through " + to_string(gateway));
    }
    postman_.broadcast(lnet::RouteChange{*found, false});
    routes_.erase(found);
    return {};
}

}  // namespace ulnet::runtime
