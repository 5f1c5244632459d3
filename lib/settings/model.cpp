#include "settings/model.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "settings/validate.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

/// Served or not. It is LNet's own limit.
constexpr std::size_t max_kept_interfaces = 200;

bool has_nid(const InterfaceSettings& interface, Nid nid, const HostFacts& host) {
    if (interface.net != nid.net()) return false;
    if (interface.name.empty()) return interface.address == nid.address();
    const auto first =
        std::find_if(host.addresses.begin(), host.addresses.end(),
                     [&](const auto& own) { return own.interface == interface.name; });
    return first != host.addresses.end() && first->ipv4 == nid.address();
}

bool lists(const std::vector<RouteSettings>& routes, const RouteSettings& route) {
    return std::any_of(routes.begin(), routes.end(),
                       [&](const RouteSettings& other) { return same_route(other, route); });
}

}  // namespace

bool Interface::served() const noexcept { return can_serve(settings.net, settings.tunables); }

void KeptEntries::add(YamlNode entry) {
    entry.key.clear();
    if (written_.insert(write_yaml(entry)).second) entries_.push_back(std::move(entry));
}

Result<> Model::add(Interface interface) {
    const auto same = std::find_if(interfaces.begin(), interfaces.end(), [&](const auto& other) {
        return same_interface(other.settings, interface.settings);
    });
    std::size_t served = interface.served() ? 1 : 0;
    for (auto other = interfaces.begin(); other != interfaces.end(); ++other) {
        if (other != same && other->served()) ++served;
    }
    const bool full = same == interfaces.end() && interfaces.size() >= max_kept_interfaces;
    if (served > max_interfaces || full) {
        return fail(Errc::invalid_argument,
                    fmt::format("{} is one interface too many: the most is {}",
                                to_string(interface.settings),
                                full ? max_kept_interfaces : max_interfaces));
    }
    if (same == interfaces.end()) {
        interfaces.push_back(std::move(interface));
    } else {
        *same = std::move(interface);
    }
    return {};
}

void Model::select_served(const HostFacts& host) {
    settings.interfaces.clear();
    for (const auto& interface : interfaces) {
        if (interface.served()) settings.interfaces.push_back(interface.settings);
    }
    std::erase_if(routes, [&](const Route& route) {
        const bool through_itself =
            std::any_of(interfaces.begin(), interfaces.end(), [&](const Interface& interface) {
                return has_nid(interface.settings, route.settings.gateway, host);
            });
        if (through_itself) notes.insert("routes through this node");
        return through_itself;
    });
    settings.routes.clear();
    for (const auto& route : routes) {
        const bool reachable = std::any_of(
            settings.interfaces.begin(), settings.interfaces.end(),
            [&](const auto& interface) { return interface.net == route.settings.gateway.net(); });
        if (reachable && !is_local(route.settings.net)) settings.routes.push_back(route.settings);
    }
}

void Model::replace_served(Settings next) {
    std::vector<Interface> next_interfaces;
    for (const auto& interface : next.interfaces) next_interfaces.push_back({interface, {}});
    for (auto& old : interfaces) {
        const auto same = std::find_if(
            next_interfaces.begin(), next_interfaces.end(),
            [&](const auto& other) { return same_interface(other.settings, old.settings); });
        if (same == next_interfaces.end()) {
            if (!old.served()) next_interfaces.push_back(std::move(old));
        } else if (old.served()) {
            same->kept = std::move(old.kept);
        }
    }
    // A file's order is kept, so that saving it changes no more than it must.
    const auto place = [this](const Interface& interface) {
        return std::find_if(interfaces.begin(), interfaces.end(), [&](const auto& old) {
            return old.settings.net == interface.settings.net;
        });
    };
    std::stable_sort(next_interfaces.begin(), next_interfaces.end(),
                     [&](const auto& a, const auto& b) { return place(a) < place(b); });
    interfaces = std::move(next_interfaces);

    std::erase_if(routes, [&](const Route& route) {
        return lists(settings.routes, route.settings) && !lists(next.routes, route.settings);
    });
    for (const auto& route : next.routes) {
        const auto same = std::find_if(routes.begin(), routes.end(), [&](const Route& old) {
            return same_route(old.settings, route);
        });
        (same == routes.end() ? routes.emplace_back() : *same).settings = route;
    }
    settings = std::move(next);
}

bool Model::is_local(Net net) const noexcept {
    return std::any_of(interfaces.begin(), interfaces.end(),
                       [net](const Interface& interface) { return interface.settings.net == net; });
}

bool Model::is_meant_for_this_node(const Route& route) const noexcept {
    if (is_local(route.settings.net)) return false;
    // With no interface at all, as when a file is checked elsewhere, any of them may be.
    return !route.site_wide || interfaces.empty() || is_local(route.settings.gateway.net());
}

std::vector<std::string> Model::ignored() const {
    std::vector<std::string> phrases;
    std::set<std::string> seen;
    const auto add = [&](const std::string& phrase) {
        if (seen.insert(phrase).second) phrases.push_back(phrase);
    };
    for (const auto& interface : interfaces) {
        if (!interface.served()) add("the net " + to_string(interface.settings.net));
    }
    for (const auto& route : routes) {
        if (lists(settings.routes, route.settings)) {
            if (!route.health_sensitivity.empty()) add("routes' health_sensitivity");
        } else if (is_local(route.settings.net)) {
            add("routes to the local net " + to_string(route.settings.net));
        } else {
            add("routes through " + to_string(route.settings.gateway.net()));
        }
    }
    if (!routing.empty()) add("routing");
    if (!buffers.empty()) add("buffers");
    if (!udsp.all().empty()) add("udsp");
    if (!unmatched_ip2nets.all().empty()) add("ip2nets rules that match no local address");
    if (!ipv6_routes.all().empty()) add("routes through IPv6 NIDs");
    if (!ipv6_peers.all().empty()) add("peers with IPv6 NIDs");
    for (const auto& note : notes) add(note);
    for (const auto& interface : interfaces) {
        if (!interface.served()) continue;
        for (const auto& [key, value] : interface.kept) add(text::mention(key));
    }
    for (const auto& [key, value] : ko2iblnd) {
        if (find_module_tunable(key) == nullptr && key != "ipif_name") add(text::mention(key));
    }
    for (const Values* values : {&lnet, &global}) {
        for (const auto& [key, value] : *values) add(text::mention(key));
    }
    return phrases;
}

}  // namespace ulnet::settings
