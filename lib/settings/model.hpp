#pragma once

/// \file
/// Everything that configuration files have said, whether or not ulnet acts on it.

#include <map>
#include <set>
#include <string>
#include <vector>

#include <ulnet/config.hpp>

#include "settings/tunables.hpp"
#include "settings/yaml.hpp"

namespace ulnet::settings {

/// Starts a line that is a comment to lnetctl, which would refuse it, and YAML to ulnet.
inline constexpr std::string_view private_line = "#ulnet| ";

using Values = std::map<std::string, std::string, std::less<>>;

struct Interface {
    struct Kept {
        std::string text;
        Block block;
    };
    InterfaceSettings settings;
    std::map<std::string, Kept> kept;  ///< Keys without effect: all of them, if it is not served.

    bool served() const noexcept;
};

struct Route {
    RouteSettings settings;
    std::string health_sensitivity;
    bool site_wide = false;  ///< From `routes=`, which may list other nodes' routes too.
};

/// A section's entries, kept as they were written, and each only once.
class KeptEntries {
public:
    void add(YamlNode entry);
    const std::vector<YamlNode>& all() const noexcept { return entries_; }

private:
    std::vector<YamlNode> entries_;
    std::set<std::string> written_;
};

struct Model {
    Settings settings;  ///< `select_served` fills its interfaces and routes from those below.
    Tunables defaults;
    std::vector<Interface> interfaces;
    std::vector<Route> routes;

    Values ko2iblnd;  ///< All of its options, those in `defaults` included.
    Values lnet, global, routing, buffers;
    KeptEntries udsp, unmatched_ip2nets, ipv6_routes, ipv6_peers;
    /// Phrases for what was skipped or changed, and so cannot be seen in the rest.
    std::set<std::string> notes;

    /// Replaces the same interface, if it is there.
    Result<> add(Interface interface);
    void select_served(const HostFacts& host);
    /// Makes `next` the served part, and keeps the rest.
    void replace_served(Settings next);
    bool is_local(Net net) const noexcept;
    /// A kernel with this configuration would hold the route, or would complain about it.
    bool is_meant_for_this_node(const Route& route) const noexcept;
    /// A phrase for each thing that has no effect.
    std::vector<std::string> ignored() const;
};

/// The first NID is the primary.
YamlNode peer_entry(const std::vector<std::string>& nids, bool multi_rail);

/// `host` names the interfaces that were given by address, because lnetctl needs names.
std::string export_yaml(const Model& model, const HostFacts& host);

}  // namespace ulnet::settings
