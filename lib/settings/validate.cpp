#include "settings/validate.hpp"

#include <fmt/core.h>
#include <net/if.h>

#include <algorithm>

#include "settings/tunables.hpp"
#include "wire/text.hpp"

namespace ulnet {
namespace {

template <class... Arguments>
tl::unexpected<Error> invalid(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    return fail(Errc::invalid_argument, fmt::format(format, std::forward<Arguments>(arguments)...));
}

bool names_a_node(Nid nid) { return nid != any_nid && nid.net().type() != NetType::lo; }

template <class T>
std::optional<T> first_repeated(std::vector<T> values) {
    std::sort(values.begin(), values.end());
    const auto repeated = std::adjacent_find(values.begin(), values.end());
    return repeated == values.end() ? std::nullopt : std::optional{*repeated};
}

template <class T>
Result<> validate_each(const std::vector<T>& items) {
    for (const T& item : items) {
        if (auto valid = validate(item); !valid) return valid;
    }
    return {};
}

Result<> validate_interfaces(const std::vector<InterfaceSettings>& interfaces) {
    if (interfaces.size() > max_interfaces) {
        return invalid("there are {} interfaces, and the most is {}", interfaces.size(),
                       max_interfaces);
    }
    for (std::size_t i = 0; i < interfaces.size(); ++i) {
        for (std::size_t j = 0; j < i; ++j) {
            if (settings::same_interface(interfaces[i], interfaces[j])) {
                return invalid("the interface {} is given twice", to_string(interfaces[i]));
            }
        }
    }
    return validate_each(interfaces);
}

Result<> validate_routes(const std::vector<RouteSettings>& routes) {
    if (routes.size() > max_routes) {
        return invalid("there are {} routes, and the most is {}", routes.size(), max_routes);
    }
    std::vector<std::pair<Net, Nid>> keys;
    keys.reserve(routes.size());
    for (const auto& route : routes) keys.emplace_back(route.net, route.gateway);
    if (const auto key = first_repeated(std::move(keys))) {
        return invalid("the route to {} through {} is given twice", to_string(key->first),
                       to_string(key->second));
    }
    return validate_each(routes);
}

Result<> validate_peers(const std::vector<PeerSettings>& peers) {
    if (auto valid = validate_each(peers); !valid) return valid;
    std::vector<Nid> nids;
    for (const auto& peer : peers) nids.insert(nids.end(), peer.nids.begin(), peer.nids.end());
    if (const auto nid = first_repeated(std::move(nids))) {
        return invalid("{} belongs to two peers: remove it from one", to_string(*nid));
    }
    return {};
}

}  // namespace

bool settings::can_serve(Net net, const Tunables& tunables) noexcept {
    return net.type() == NetType::o2ib || net.type() == NetType::shm || !tunables.driver.empty();
}

Result<> settings::check_interface_name(std::string_view name) {
    const auto allowed = [](unsigned char c) { return c > ' ' && c < 0x7f && c != '/'; };
    if (name.empty() || name.size() >= IFNAMSIZ ||
        !std::all_of(name.begin(), name.end(), allowed)) {
        return invalid("{} is not an interface's name: write up to {} characters, such as ib0",
                       text::quote(name), IFNAMSIZ - 1);
    }
    return {};
}

bool settings::same_interface(const InterfaceSettings& a, const InterfaceSettings& b) noexcept {
    return a.net == b.net && a.name == b.name && (!a.name.empty() || a.address == b.address);
}

std::string to_string(const InterfaceSettings& interface) {
    if (interface.name.empty() && interface.address) {
        return to_string(Nid::of(interface.net, *interface.address));
    }
    return interface.name + '@' + to_string(interface.net);
}

Result<> validate(const InterfaceSettings& interface) {
    if (!interface.name.empty()) {
        if (auto valid = settings::check_interface_name(interface.name); !valid) return valid;
    }
    const std::string net = to_string(interface.net);
    if (interface.net.type() == NetType::lo) {
        return invalid("the loopback needs no interface: use an o2ib or shm net");
    }
    if (!settings::can_serve(interface.net, interface.tunables)) {
        return fail(
            Errc::unsupported,
            fmt::format("{}: ulnet serves o2ib and shm nets, not {}; reach that net through "
                        "an LNet router, or name a driver of your own with driver=",
                        to_string(interface), net));
    }
    const bool shm = interface.net.type() == NetType::shm;
    if (shm && (!interface.name.empty() || !interface.address)) {
        return invalid("{}: shm takes a number, such as 1@{}", to_string(interface), net);
    }
    if (interface.name.empty() && !interface.address) {
        return invalid("an interface on {0} needs a name or an address, such as ib0@{0}", net);
    }
    if (auto valid = settings::check_ranges(interface.tunables); !valid) {
        return invalid("{}: {}", to_string(interface), valid.error().message);
    }
    return {};
}

Result<> validate(const GlobalSettings& global) { return settings::check_ranges(global); }

Result<> validate(const Limits& limits) { return settings::check_ranges(limits); }

Result<> validate(const RouteSettings& route) {
    if (!names_a_node(route.gateway)) {
        return invalid("{} cannot be a gateway", to_string(route.gateway));
    }
    if (route.net.type() == NetType::lo || route.net == route.gateway.net()) {
        return invalid("a route through {} cannot lead to {}: name the remote net",
                       to_string(route.gateway), to_string(route.net));
    }
    if (route.hops != -1 && (route.hops < 1 || route.hops > 255)) {
        return invalid("hop must be 1 to 255, or -1 for unset, not {}", route.hops);
    }
    return {};
}

Result<> validate(const PeerSettings& peer) {
    if (peer.nids.empty()) return invalid("a peer needs at least one NID");
    if (peer.nids.size() > max_peer_nids) {
        return invalid("the peer {} has {} NIDs, and the most is {}", to_string(peer.nids[0]),
                       peer.nids.size(), max_peer_nids);
    }
    for (const Nid nid : peer.nids) {
        if (!names_a_node(nid)) return invalid("{} cannot be a peer's NID", to_string(nid));
    }
    if (const auto nid = first_repeated(peer.nids)) {
        return invalid("the peer {} lists {} twice", to_string(peer.nids[0]), to_string(*nid));
    }
    return {};
}

Result<> validate(const Settings& settings) {
    if (auto valid = validate_interfaces(settings.interfaces); !valid) return valid;
    if (auto valid = validate_routes(settings.routes); !valid) return valid;
    if (auto valid = validate_peers(settings.peers); !valid) return valid;
    if (auto valid = validate(settings.global); !valid) return valid;
    return validate(settings.limits);
}

}  // namespace ulnet
