#include "testlnd/reconfigure.hpp"

#include <algorithm>
#include <unordered_map>

#include "common/program.hpp"
#include "testlnd/failure.hpp"

namespace ulnet::testlnd {
namespace {

/// The interfaces that a node has, with their NIDs.
struct Running {
    explicit Running(const Node& node) : settings{node.settings()}, nids{node.nids()} {}

    Settings settings;
    std::vector<Nid> nids;  ///< In the order of `settings.interfaces`.
};

std::optional<std::size_t> find_interface(const Settings& settings, const InterfaceSettings& like) {
    for (std::size_t i = 0; i < settings.interfaces.size(); ++i) {
        if (same_interface(settings.interfaces[i], like)) return i;
    }
    return std::nullopt;
}

void add_and_tune_interfaces(Node& node, const Running& now, const Settings& wanted) {
    for (const InterfaceSettings& interface : wanted.interfaces) {
        const auto index = find_interface(now.settings, interface);
        if (!index) {
            checked(node.add_interface(interface));
        } else if (now.settings.interfaces[*index].tunables != interface.tunables) {
            checked(node.set_tunables(now.nids[*index], interface.tunables));
        }
    }
}

void remove_interfaces(Node& node, const Running& now, const Settings& wanted) {
    for (std::size_t i = 0; i < now.nids.size(); ++i) {
        if (!find_interface(wanted, now.settings.interfaces[i])) {
            checked(node.remove_interface(now.nids[i]));
        }
    }
}

void replace_routes(Node& node, const std::vector<RouteSettings>& now,
                    const std::vector<RouteSettings>& wanted) {
    for (const RouteSettings& route : now) {
        if (std::count(wanted.begin(), wanted.end(), route) == 0) {
            checked(node.remove_route(route.net, route.gateway));
        }
    }
    for (const RouteSettings& route : wanted) {
        if (std::count(now.begin(), now.end(), route) == 0) checked(node.add_route(route));
    }
}

void replace_peers(Node& node, const std::vector<PeerSettings>& now,
                   const std::vector<PeerSettings>& wanted) {
    std::unordered_map<Nid, const PeerSettings*> unwanted;
    for (const PeerSettings& peer : now) unwanted[peer.nids.front()] = &peer;
    std::vector<PeerSettings> changed;
    for (const PeerSettings& peer : wanted) {
        const auto present = unwanted.extract(peer.nids.front());
        if (present.empty() || *present.mapped() != peer) changed.push_back(peer);
    }
    for (const auto& [primary, peer] : unwanted) checked(node.remove_peer(primary));
    if (!changed.empty()) checked(node.add_peers(changed));
}

/// Interfaces are removed last, because their connections cannot be brought back.
void converge(Node& node, const Settings& wanted) {
    const Running now{node};
    add_and_tune_interfaces(node, now, wanted);
    if (now.settings.global != wanted.global) checked(node.set_global(wanted.global));
    replace_routes(node, now.settings.routes, wanted.routes);
    replace_peers(node, now.settings.peers, wanted.peers);
    remove_interfaces(node, now, wanted);
}

}  // namespace

void reconfigure(Node& node, const Settings& wanted) {
    checked(validate(wanted));
    const Settings before = node.settings();
    try {
        converge(node, wanted);
    } catch (const Failure&) {
        try {
            converge(node, before);
        } catch (const Failure& stuck) {
            app::complain(fmt::format("part of the change could not be undone: {}", stuck.what()));
        }
        throw;
    }
}

bool same_interface(const InterfaceSettings& a, const InterfaceSettings& b) {
    return to_string(a) == to_string(b);
}

InterfaceSettings& interface_with_nid(Node& node, Settings& settings, Nid nid) {
    const std::vector<Nid> nids = node.nids();
    const auto found = std::find(nids.begin(), nids.end(), nid);
    if (found == nids.end()) {
        give_up(Errc::not_found, "{} is not an interface of this node: show nis lists them",
                to_string(nid));
    }
    return settings.interfaces[found - nids.begin()];
}

}  // namespace ulnet::testlnd
