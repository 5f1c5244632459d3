// Each command edits a copy of the node's settings and hands it to Session::change, which applies
// all of it or none.

#include <algorithm>
#include <limits>

#include "common/program.hpp"
#include "common/units.hpp"
#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/reconfigure.hpp"

namespace ulnet::testlnd {
namespace {

constexpr std::uint64_t max_unsigned = std::numeric_limits<unsigned>::max();

template <class T>
bool contains(const std::vector<T>& items, const T& item) {
    return std::find(items.begin(), items.end(), item) != items.end();
}

/// The interfaces that `--net` with `--if`, or `--nid`, names.
std::vector<InterfaceSettings> named_interfaces(const Arguments& arguments) {
    std::vector<InterfaceSettings> interfaces;
    if (arguments.has("--if") == arguments.has("--nid")) refuse("give either --if or --nid");
    if (arguments.has("--if")) {
        if (!arguments.has("--net")) refuse("--net is missing");
        const Net net = checked(parse_net(arguments["--net"]));
        for (const std::string& name : split(arguments["--if"], ',')) {
            if (name.empty()) refuse("--if needs names, such as ib0 or ib0,ib1");
            interfaces.push_back({.net = net, .name = name});
        }
        return interfaces;
    }
    for (const Nid nid : read_nids(arguments["--nid"], max_interfaces)) {
        if (arguments.has("--net") && checked(parse_net(arguments["--net"])) != nid.net()) {
            refuse("{} is not on {}", to_string(nid), arguments["--net"]);
        }
        interfaces.push_back({.net = nid.net(), .address = nid.address()});
    }
    return interfaces;
}

/// A name that is no tunable is a mistake in the command, as a bad value is.
template <class Owner>
void assign(Owner& owner, const std::string& tunable, const std::string& value) {
    if (const auto done = set_tunable(owner, tunable, value); !done) {
        refuse("{}", done.error().message);
    }
}

void net_add(Session& session, const Arguments& arguments) {
    Tunables tunables = session.defaults();
    Words ignored;
    const Words names = arguments.all("--TUNABLE"), values = arguments.all("VALUE");
    for (std::size_t i = 0; i < names.size(); ++i) {
        const std::string option = option_of_tunable(names[i]);
        if (option == "--peer-timeout" || option == "--peer-buffer-credits") {
            checked(app::parse_count(option, values[i], 0, max_unsigned));
            ignored.push_back(option);
        } else if (option == "--cpt") {
            ignored.push_back(option);
        } else {
            assign(tunables, names[i], values[i]);
        }
    }
    Settings settings = session.node().settings();
    for (InterfaceSettings& interface : named_interfaces(arguments)) {
        const auto same = [&](const auto& other) { return same_interface(interface, other); };
        if (std::any_of(settings.interfaces.begin(), settings.interfaces.end(), same)) {
            give_up(Errc::already_exists, "{} exists already", to_string(interface));
        }
        interface.tunables = tunables;
        settings.interfaces.push_back(std::move(interface));
    }
    session.change(settings);
    if (!ignored.empty()) app::complain("ulnet has no use for " + list_choices(ignored));
}

void net_del(Session& session, const Arguments& arguments) {
    Node& node = session.node();
    Settings settings = node.settings();
    std::vector<InterfaceSettings> leaving;
    if (arguments.has("--if") || arguments.has("--nid")) {
        leaving = named_interfaces(arguments);
    } else {
        if (!arguments.has("--net")) refuse("--net is missing");
        const Net net = checked(parse_net(arguments["--net"]));
        std::copy_if(settings.interfaces.begin(), settings.interfaces.end(),
                     std::back_inserter(leaving), [&](const auto& it) { return it.net == net; });
        if (leaving.empty()) give_up(Errc::not_found, "no interface is on {}", to_string(net));
    }
    for (InterfaceSettings& named : leaving) {
        if (named.name.empty()) {
            named =
                interface_with_nid(node, settings, Nid::of(named.net, named.address.value_or(0)));
        }
    }
    for (const InterfaceSettings& named : leaving) {
        const auto same = [&](const auto& other) { return same_interface(named, other); };
        if (std::erase_if(settings.interfaces, same) == 0) {
            give_up(Errc::not_found, "{} is not an interface of this node", to_string(named));
        }
    }
    // As in LNet, the routes through a net go with its last interface.
    std::erase_if(settings.routes, [&](const RouteSettings& route) {
        const auto on_its_net = [&](const auto& it) { return it.net == route.gateway.net(); };
        return std::any_of(leaving.begin(), leaving.end(), on_its_net) &&
               std::none_of(settings.interfaces.begin(), settings.interfaces.end(), on_its_net);
    });
    session.change(settings);
}

auto find_peer(Settings& settings, Nid primary) {
    return std::find_if(settings.peers.begin(), settings.peers.end(),
                        [&](const PeerSettings& peer) { return peer.nids.front() == primary; });
}

std::vector<Nid> other_nids(const Arguments& arguments) {
    return arguments.has("--nid") ? read_nids(arguments["--nid"], max_peer_nids)
                                  : std::vector<Nid>{};
}

void peer_add(Session& session, const Arguments& arguments) {
    const Nid primary = read_nid(arguments["--prim_nid"]);
    Settings settings = session.node().settings();
    auto peer = find_peer(settings, primary);
    if (peer == settings.peers.end()) peer = settings.peers.insert(peer, {.nids = {primary}});
    for (const Nid nid : other_nids(arguments)) {
        if (!contains(peer->nids, nid)) peer->nids.push_back(nid);
    }
    if (arguments.has("--non_mr")) peer->multi_rail = false;
    session.change(settings);
}

void peer_del(Session& session, const Arguments& arguments) {
    const Nid primary = read_nid(arguments["--prim_nid"]);
    const std::vector<Nid> leaving = other_nids(arguments);
    Settings settings = session.node().settings();
    const auto peer = find_peer(settings, primary);
    if (peer == settings.peers.end()) {
        give_up(Errc::not_found, "no peer is configured with the primary NID {}",
                to_string(primary));
    }
    for (const Nid nid : leaving) {
        if (std::erase(peer->nids, nid) == 0) {
            give_up(Errc::not_found, "{} is not a NID of {}", to_string(nid), to_string(primary));
        }
    }
    if (leaving.empty() || contains(leaving, primary)) settings.peers.erase(peer);
    session.change(settings);
}

bool remove_route(Settings& settings, Net net, Nid gateway) {
    return std::erase_if(settings.routes, [&](const RouteSettings& route) {
               return route.net == net && (gateway == any_nid || route.gateway == gateway);
           }) != 0;
}

void route_add(Session& session, const Arguments& arguments) {
    RouteSettings route{.net = checked(parse_net(arguments["--net"]))};
    if (arguments.has("--hop") && arguments["--hop"] != "-1") {
        route.hops = checked(app::parse_count("--hop", arguments["--hop"], 1, 255));
    }
    if (arguments.has("--priority")) {
        route.priority =
            checked(app::parse_count("--priority", arguments["--priority"], 0, max_unsigned));
    }
    Settings settings = session.node().settings();
    for (const Nid gateway : read_nids(arguments["--gateway"], max_routes)) {
        route.gateway = gateway;
        remove_route(settings, route.net, gateway);
        settings.routes.push_back(route);
    }
    session.change(settings);
}

void route_del(Session& session, const Arguments& arguments) {
    const Net net = checked(parse_net(arguments["--net"]));
    Settings settings = session.node().settings();
    for (const Nid gateway : arguments.has("--gateway")
                                 ? read_nids(arguments["--gateway"], max_routes)
                                 : std::vector{any_nid}) {
        if (!remove_route(settings, net, gateway)) {
            give_up(Errc::not_found, "there is no route to {}{}", to_string(net),
                    gateway == any_nid ? "" : " through " + to_string(gateway));
        }
    }
    session.change(settings);
}

void set(Session& session, const Arguments& arguments) {
    const std::string tunable = join(split(arguments["TUNABLE"], '-'), "_");
    const std::string value = arguments["VALUE"];
    const Nid only = optional_nid(arguments);
    Settings settings = session.node().settings();
    const bool global = get_tunable(settings.global, tunable).has_value();
    const bool local = get_tunable(Tunables{}, tunable).has_value();

    if (local && only != any_nid) {
        assign(interface_with_nid(session.node(), settings, only).tunables, tunable, value);
        session.change(settings);
    } else if (global) {
        if (only != any_nid) refuse("{} is for the whole node, so it takes no NID", tunable);
        assign(settings.global, tunable, value);
        session.change(settings);
    } else if (local) {
        Tunables defaults;
        assign(defaults, tunable, value);
        for (auto& interface : settings.interfaces) assign(interface.tunables, tunable, value);
        session.change(settings);
        session.set_default(tunable, value);
    } else if (get_tunable(settings.limits, tunable)) {
        give_up(Errc::unsupported, "{} is fixed when a node starts: set it in a --config file",
                tunable);
    } else {
        refuse("{} cannot be set: show tunables and help set list what can", quote(tunable));
    }
}

void load(Session& session, const Arguments& arguments) {
    Config config = session.config();
    const Limits limits = config.settings().limits;
    const std::string old_warning = config.warning();
    // The file is at fault, and not the command, so no usage line is wanted.
    if (const auto read = config.read(arguments.all("FILE")); !read) {
        give_up(Errc::malformed, "{}", read.error().message);
    }
    const std::string warning = config.warning();
    const bool limits_differ = config.settings().limits != limits;
    session.change(config);
    if (!warning.empty() && warning != old_warning) app::complain(warning);
    if (limits_differ) app::complain("limits are fixed when a node starts, and stay as they are");
}

void save(Session& session, const Arguments& arguments) {
    checked(session.config().save(arguments["FILE"]));
}

}  // namespace

CommandGroup config_commands() {
    return {
        "Configuring",
        {
            {"net add [--net NET] [--if NAMES] [--nid NIDS] [--TUNABLE VALUE]...",
             "Listen on interfaces, named by --net and --if or by --nid", net_add},
            {"net del [--net NET] [--if NAMES] [--nid NIDS]",
             "Close these interfaces, or all of a net's", net_del},
            {"peer add --prim_nid NID [--nid NIDS] [--non_mr]",
             "Declare that these NIDs are one node", peer_add},
            {"peer del --prim_nid NID [--nid NIDS]", "Forget a peer, or some of its NIDs",
             peer_del},
            {"route add --net NET --gateway NIDS [--hop N] [--priority N]",
             "Reach a remote net through LNet routers", route_add},
            {"route del --net NET [--gateway NIDS]", "Remove these routes, or all to the net",
             route_del},
            {"set TUNABLE VALUE [NID]", "Change a tunable, everywhere or on one interface", set},
            {"load FILE...", "Add what configuration files hold", load, {"import"}},
            {"save FILE", "Write the configuration for load or lnetctl", save, {"export"}},
        }};
}

}  // namespace ulnet::testlnd
