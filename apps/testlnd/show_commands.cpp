#include <algorithm>
#include <set>

#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/output.hpp"
#include "testlnd/reconfigure.hpp"

namespace ulnet::testlnd {
namespace {

/// Counters, pools and lcores belong to shards, so for them a NID picks the shards that serve it.
void keep_shards_serving(Status& status, Nid nid) {
    const auto is_local = [&](const InterfaceStatus& interface) { return interface.nid == nid; };
    if (std::any_of(status.interfaces.begin(), status.interfaces.end(), is_local)) return;
    std::set<int> serving;
    for (const PathStatus& path : status.paths) {
        if (path.remote == nid || path.primary == nid) serving.insert(path.shard);
    }
    std::erase_if(status.shards, [&](const auto& shard) { return !serving.contains(shard.index); });
    std::erase_if(status.lcores, [&](const auto& lcore) { return !serving.contains(lcore.shard); });
}

Command show_table(const TableKind& kind) {
    static const std::map<std::string_view, Words> lnetctl_spellings{{"nis", {"net show"}},
                                                                     {"peers", {"peer show"}},
                                                                     {"routes", {"route show"}},
                                                                     {"stats", {"stats show"}}};
    const auto aliases = lnetctl_spellings.find(kind.name);
    return {fmt::format("show {} [NID] [json]", kind.name), kind.help,
            [&kind](Session& session, const Arguments& arguments) {
                const Nid only = optional_nid(arguments);
                Status status = session.node().status();
                if (only != any_nid) keep_shards_serving(status, only);
                print_table(kind.make(status, only), arguments.has("json"));
            },
            aliases != lnetctl_spellings.end() ? aliases->second : Words{}};
}

Config config_naming(Node& node, Nid nid) {
    Settings settings = node.settings();
    const std::vector<Nid> local = node.nids();
    const bool is_local = std::count(local.begin(), local.end(), nid) != 0;
    settings.interfaces = is_local ? std::vector{interface_with_nid(node, settings, nid)}
                                   : std::vector<InterfaceSettings>{};
    std::erase_if(settings.routes, [&](const auto& route) { return route.gateway != nid; });
    std::erase_if(settings.peers, [&](const PeerSettings& peer) {
        return std::count(peer.nids.begin(), peer.nids.end(), nid) == 0;
    });
    Config config;
    config.update(std::move(settings));
    return config;
}

void show_config(Session& session, const Arguments& arguments) {
    const Nid only = optional_nid(arguments);
    const std::string yaml =
        (only == any_nid ? session.config() : config_naming(session.node(), only)).to_yaml();
    print(arguments.has("json") ? yaml_to_json(yaml) : yaml);
}

template <class Owner>
void add_tunables(Table& table, const std::string& scope, const Owner& owner,
                  std::span<const TunableInfo> tunables) {
    for (const TunableInfo& tunable : tunables) {
        table.rows.push_back(
            {tunable.name, scope, checked(get_tunable(owner, tunable.name)), tunable.range});
    }
}

void show_tunables(Session& session, const Arguments& arguments) {
    const Nid only = optional_nid(arguments);
    Node& node = session.node();
    Settings settings = node.settings();
    Table table{.columns = {"tunable", "scope", "value", "range"}};
    for (const Nid nid : only == any_nid ? node.nids() : std::vector{only}) {
        add_tunables(table, to_string(nid), interface_with_nid(node, settings, nid).tunables,
                     interface_tunables());
    }
    if (only == any_nid) {
        add_tunables(table, "global", settings.global, global_tunables());
        add_tunables(table, "fixed", settings.limits, limit_tunables());
    }
    print_table(table, arguments.has("json"));
}

void clear_stats(Session& session, const Arguments&) { session.node().clear_statistics(); }

}  // namespace

CommandGroup show_commands() {
    CommandGroup group{"Looking"};
    for (const TableKind& kind : table_kinds()) group.commands.push_back(show_table(kind));
    group.commands.insert(
        group.commands.end(),
        {
            {"show config [NID] [json]", "The configuration, as lnetctl would export it",
             show_config},
            {"show tunables [NID] [json]", "Every tunable's value and range", show_tunables},
            {"clear stats", "Count from zero again", clear_stats, {"stats reset"}},
        });
    return group;
}

}  // namespace ulnet::testlnd
