// A Model in the style of `lnetctl export --backup`.

#include <algorithm>
#include <variant>

#include "settings/model.hpp"

namespace ulnet::settings {
namespace {

/// lnetctl takes only numbers.
template <class Owner>
YamlNode tunable_node(const Tunable<Owner>& tunable, const Owner& owner, std::string_view key) {
    const std::string value = tunable.get(owner);
    if (std::holds_alternative<std::string Owner::*>(tunable.field)) {
        return YamlNode::of_text(key, value);
    }
    return YamlNode::of_value(key, value == "on" ? "1" : value == "off" ? "0" : value.c_str());
}

/// lnetctl spells an LND tunable by its alias.
std::string_view exported_name(std::string_view key) {
    const auto* tunable = find_tunable<Tunables>(key);
    return tunable == nullptr || tunable->alias.empty() ? key : tunable->alias;
}

void add_unless_empty(YamlNode& parent, YamlNode child) {
    if (!child.empty()) parent.add(std::move(child));
}

YamlNode values_node(std::string_view key, const Values& values) {
    YamlNode node = YamlNode::map(key);
    for (const auto& [name, value] : values) node.add(YamlNode::of_value(name, value));
    return node;
}

/// A tunable that is left out is taken from module options or from the net's other NIs, so one
/// that is set anywhere is written everywhere.
bool is_written(const Model& model, const Tunable<Tunables>& tunable) {
    if (tunable.block != Block::none && tunable.name != "tos") return true;
    const std::string usual = tunable.get({});
    return tunable.get(model.defaults) != usual ||
           std::any_of(model.interfaces.begin(), model.interfaces.end(), [&](const auto& other) {
               return tunable.get(other.settings.tunables) != usual;
           });
}

std::string_view name_for_lnetctl(const InterfaceSettings& interface, const HostFacts& host) {
    if (!interface.name.empty() || interface.net.type() != NetType::o2ib) return interface.name;
    for (const auto& [name, address] : host.addresses) {
        if (address == interface.address) return name;
    }
    return {};
}

YamlNode ni_node(const Model& model, const Interface& interface, const HostFacts& host) {
    const InterfaceSettings& settings = interface.settings;
    YamlNode ni = YamlNode::map({});
    YamlNode common = YamlNode::map("tunables"), lnd = YamlNode::map("lnd tunables"),
             own = YamlNode::map("ulnet");
    const auto block = [&](Block which) -> YamlNode& {
        return which == Block::tunables ? common : which == Block::lnd_tunables ? lnd : own;
    };
    if (settings.address) {
        ni.add(YamlNode::of_text("nid", to_string(Nid::of(settings.net, *settings.address))));
    }
    if (const auto name = name_for_lnetctl(settings, host); !name.empty()) {
        ni.add(YamlNode::map("interfaces", {YamlNode::of_text("0", name)}));
        if (settings.name.empty()) own.add(YamlNode::of_value("use_nid", "1"));
    }
    for (const auto& tunable : table<Tunables>()) {
        if (!interface.served() || !is_written(model, tunable)) continue;
        block(tunable.block)
            .add(tunable_node(tunable, settings.tunables, exported_name(tunable.name)));
    }
    YamlNode cpts;
    for (const auto& [key, kept] : interface.kept) {
        if (key == "CPT") {
            cpts = YamlNode::of_text(key, kept.text);
        } else {
            block(kept.block).add(YamlNode::of_value(exported_name(key), kept.text));
        }
    }
    for (YamlNode* part : {&common, &lnd, &cpts, &own}) add_unless_empty(ni, std::move(*part));
    return ni;
}

YamlNode net_section(const Model& model, const HostFacts& host) {
    YamlNode section = YamlNode::list("net");
    // Only neighbours share an entry, because the order of interfaces counts.
    for (auto next = model.interfaces.begin(); next != model.interfaces.end();) {
        const Net net = next->settings.net;
        YamlNode nis = YamlNode::list("local NI(s)");
        for (; next != model.interfaces.end() && next->settings.net == net; ++next) {
            add_unless_empty(nis, ni_node(model, *next, host));
        }
        YamlNode entry = YamlNode::map({}, {YamlNode::of_text("net type", to_string(net))});
        add_unless_empty(entry, std::move(nis));
        section.add(std::move(entry));
    }
    return section;
}

YamlNode route_section(const Model& model) {
    YamlNode section = YamlNode::list("route");
    for (const Route& route : model.routes) {
        if (!model.is_meant_for_this_node(route)) continue;
        const auto& [net, gateway, hops, priority] = route.settings;
        YamlNode entry =
            YamlNode::map({}, {YamlNode::of_text("net", to_string(net)),
                               YamlNode::of_text("gateway", to_string(gateway)),
                               YamlNode::of_value("hop", std::to_string(hops)),
                               YamlNode::of_value("priority", std::to_string(priority))});
        add_unless_empty(entry, YamlNode::of_value("health_sensitivity", route.health_sensitivity));
        section.add(std::move(entry));
    }
    for (const YamlNode& entry : model.ipv6_routes.all()) section.add(entry);
    return section;
}

YamlNode peer_section(const Model& model) {
    YamlNode section = YamlNode::list("peer");
    for (const PeerSettings& peer : model.settings.peers) {
        std::vector<std::string> nids;
        nids.reserve(peer.nids.size());
        for (const Nid nid : peer.nids) nids.push_back(to_string(nid));
        if (!nids.empty()) section.add(peer_entry(nids, peer.multi_rail));
    }
    for (const YamlNode& entry : model.ipv6_peers.all()) section.add(entry);
    return section;
}

template <class Owner>
void add_globals(const Owner& owner, YamlNode& shared, YamlNode& own) {
    for (const auto& tunable : table<Owner>()) {
        if (tunable.block == Block::global) {
            shared.add(tunable_node(tunable, owner, tunable.name));
        } else if (tunable.get(owner) != tunable.get({})) {
            own.add(tunable_node(tunable, owner, tunable.name));
        }
    }
}

bool lnetctl_takes_global(std::string_view key) {
    return key == "max_interfaces" || key == "router_sensitivity" || key == "response_tracking" ||
           key == "recovery_limit";
}

}  // namespace

YamlNode peer_entry(const std::vector<std::string>& nids, bool multi_rail) {
    YamlNode nis = YamlNode::list("peer ni");
    for (const auto& nid : nids) nis.add(YamlNode::map({}, {YamlNode::of_text("nid", nid)}));
    YamlNode entry =
        YamlNode::map({}, {YamlNode::of_text("primary nid", nids.front()),
                           YamlNode::of_value("Multi-Rail", multi_rail ? "True" : "False")});
    entry.add(std::move(nis));
    return entry;
}

std::string export_yaml(const Model& model, const HostFacts& host) {
    YamlNode global = YamlNode::map("global"), own_global = YamlNode::map("global");
    add_globals(model.settings.global, global, own_global);
    add_globals(model.settings.limits, global, own_global);
    for (const auto& [key, value] : model.global) {
        (lnetctl_takes_global(key) ? global : own_global).add(YamlNode::of_value(key, value));
    }
    YamlNode modules = YamlNode::map("module options");
    add_unless_empty(modules, values_node("lnet", model.lnet));
    add_unless_empty(modules, values_node("ko2iblnd", model.ko2iblnd));

    const auto written = [](const YamlNode& section, std::string_view prefix = {}) {
        return section.empty() ? std::string{} : write_yaml(section, prefix);
    };
    std::string out = written(net_section(model, host));
    out += written(route_section(model));
    out += written(values_node("routing", model.routing));
    out += written(values_node("buffers", model.buffers));
    out += written(peer_section(model));
    out += written(YamlNode::list("udsp", model.udsp.all()));
    out += written(global);
    // lnetctl fails if no ip2nets rule applies.
    const std::string own =
        written(own_global, private_line) + written(modules, private_line) +
        written(YamlNode::list("ip2nets", model.unmatched_ip2nets.all()), private_line);
    if (!own.empty()) out += "# ulnet reads the lines below, which lnetctl would refuse.\n" + own;
    return out;
}

}  // namespace ulnet::settings
