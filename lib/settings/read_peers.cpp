// The `route` and `peer` sections.

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "settings/reading.hpp"
#include "settings/validate.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

std::vector<Nid> expand(Reading& reading, const YamlNode& node) {
    auto nids = or_throw(parse_nids(node.scalar()), node.line);
    reading.expanded_nids += nids.size();
    if (reading.expanded_nids > max_range_nids) {
        throw BrokenFile{node.line, fmt::format("more than {} NIDs in all", max_range_nids)};
    }
    return nids;
}

/// -1 stands for unset.
std::optional<std::int64_t> read_number(const YamlNode* node, std::int64_t min, std::int64_t max) {
    if (node == nullptr) return std::nullopt;
    const auto number = text::parse_integer(node->scalar());
    if (number == -1) return std::nullopt;
    if (!number || *number < min || *number > max) {
        throw BrokenFile{node->line, fmt::format("{} must be {} to {}, or -1 for unset, not {}",
                                                 node->key, min, max, text::quote(node->text))};
    }
    return number;
}

void note_unknown_keys(Reading& reading, const YamlNode& entry,
                       std::initializer_list<std::string_view> known) {
    for (const YamlNode& field : entry.fields()) {
        if (!field.is("seq_no") && !is_one_of(field, known)) note_unknown(reading, field);
    }
}

void add_route(Reading& reading, const Route& route, unsigned line) {
    const RouteSettings& settings = route.settings;
    if (settings.net == settings.gateway.net()) {
        reading.model.notes.insert("routes to their gateway's own net");
        return;
    }
    or_throw(validate(settings), line);
    if (!reading.routes.emplace(settings.net, settings.gateway).second) return;
    auto& routes = reading.model.routes;
    const auto same = std::find_if(routes.begin(), routes.end(), [&](const Route& old) {
        return same_route(old.settings, settings);
    });
    if (same == routes.end() && routes.size() >= max_routes) {
        throw BrokenFile{line, fmt::format("more than {} routes", max_routes)};
    }
    (same == routes.end() ? routes.emplace_back() : *same) = route;
}

/// The primary NID's is first. Releases before Multi-Rail have only `nid`.
std::vector<const YamlNode*> nid_nodes(const YamlNode& peer) {
    std::vector<const YamlNode*> nodes;
    for (const auto* key : {"primary nid", "nid"}) {
        if (const YamlNode* node = peer.find(key)) nodes.push_back(node);
    }
    if (const YamlNode* nis = peer.find("peer ni")) {
        for (const YamlNode& ni : nis->entries()) {
            if (ni.empty()) continue;
            nodes.push_back(ni.kind == YamlNode::Kind::scalar ? &ni : &ni.require("nid"));
        }
    }
    if (nodes.empty()) nodes.push_back(&peer.require("primary nid"));
    return nodes;
}

YamlNode ipv6_peer(const std::vector<const YamlNode*>& nodes, bool multi_rail) {
    std::vector<std::string> nids;
    std::set<std::string_view> seen;
    for (const YamlNode* node : nodes) {
        if (seen.insert(node->text).second) nids.push_back(node->text);
    }
    return peer_entry(nids, multi_rail);
}

void add_peer(Reading& reading, PeerSettings peer, unsigned line) {
    auto& peers = reading.model.settings.peers;
    auto& peer_of = reading.peer_of;
    if (peer_of.empty()) {
        for (std::size_t i = 0; i < peers.size(); ++i) {
            for (const Nid nid : peers[i].nids) peer_of[nid] = i;
        }
    }
    std::size_t index = peers.size();
    if (const auto old = peer_of.find(peer.nids[0]);
        old != peer_of.end() && peers[old->second].nids[0] == peer.nids[0]) {
        index = old->second;
        for (const Nid nid : peers[index].nids) peer_of.erase(nid);
    }
    for (const Nid nid : peer.nids) {
        if (const auto [owner, added] = peer_of.emplace(nid, index); !added) {
            throw BrokenFile{line, fmt::format("{} belongs to the peer {} already", to_string(nid),
                                               to_string(peers[owner->second].nids[0]))};
        }
    }
    (index == peers.size() ? peers.emplace_back() : peers[index]) = std::move(peer);
}

}  // namespace

void read_route(Reading& reading, const YamlNode& entry) {
    note_unknown_keys(reading, entry,
                      {"net", "gateway", "hop", "priority", "health_sensitivity", "state", "type"});
    const YamlNode& net = entry.require("net");
    const YamlNode& gateways = entry.require("gateway");
    Route route{.site_wide = reading.from_modprobe};
    route.settings.net = or_throw(parse_net(net.scalar()), net.line);
    route.settings.hops = static_cast<int>(read_number(entry.find("hop"), 1, 255).value_or(-1));
    route.settings.priority = static_cast<unsigned>(
        read_number(entry.find("priority"), 0, std::numeric_limits<unsigned>::max()).value_or(0));
    if (const YamlNode* sensitivity = entry.find("health_sensitivity")) {
        route.health_sensitivity = kept_text(*sensitivity);
    }
    if (is_ipv6_nid(gateways.scalar())) {
        YamlNode kept = entry;
        std::erase_if(kept.children, [](const auto& field) {
            return is_one_of(field, {"state", "type"});
        });
        return reading.model.ipv6_routes.add(std::move(kept));
    }
    for (const Nid gateway : expand(reading, gateways)) {
        route.settings.gateway = gateway;
        add_route(reading, route, gateways.line);
    }
}

void read_peer(Reading& reading, const YamlNode& entry) {
    note_unknown_keys(
        reading, entry,
        {"primary nid", "Multi-Rail", "peer ni", "peer state", "udsp info", "nid", "state",
         "refcount", "max_ni_tx_credits", "available_tx_credits", "min_tx_credits",
         "tx_q_num_of_buf", "available_rtr_credits", "min_rtr_credits"});
    PeerSettings peer;
    if (const YamlNode* multi_rail = entry.find("Multi-Rail")) {
        const auto flag = parse_flag(multi_rail->scalar());
        if (!flag) {
            throw BrokenFile{multi_rail->line, "Multi-Rail must be True or False, not " +
                                                   text::quote(multi_rail->text)};
        }
        peer.multi_rail = *flag;
    }
    const auto nodes = nid_nodes(entry);
    bool has_ipv6 = false;
    for (const YamlNode* node : nodes) {
        if (is_ipv6_nid(node->scalar())) {
            has_ipv6 = true;
            continue;
        }
        for (const Nid nid : expand(reading, *node)) {
            // Kernels export themselves as a peer at 0@lo.
            if (nid == loopback_nid ||
                std::find(peer.nids.begin(), peer.nids.end(), nid) != peer.nids.end()) {
                continue;
            }
            peer.nids.push_back(nid);
            if (peer.nids.size() > max_peer_nids) {
                throw BrokenFile{node->line, fmt::format("the peer {} has more than {} NIDs",
                                                         to_string(peer.nids[0]), max_peer_nids)};
            }
        }
    }
    if (has_ipv6) return reading.model.ipv6_peers.add(ipv6_peer(nodes, peer.multi_rail));
    if (peer.nids.empty()) return;
    or_throw(validate(peer), entry.line);
    add_peer(reading, std::move(peer), entry.line);
}

}  // namespace ulnet::settings
