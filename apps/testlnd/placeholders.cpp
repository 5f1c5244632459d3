#include "testlnd/placeholders.hpp"

#include <glob.h>

#include <set>

#include <fmt/core.h>

#include "testlnd/commands.hpp"

namespace ulnet::testlnd {
namespace {

Suggestions plain(const std::set<std::string>& words) {
    Suggestions suggestions;
    for (const std::string& word : words) suggestions.push_back({word});
    return suggestions;
}

Suggestions known_nids(Session& session, const Arguments&, std::string_view) {
    std::set<std::string> nids;
    const Status status = session.node().status();
    for (const auto& interface : status.interfaces) nids.insert(to_string(interface.nid));
    for (const auto& path : status.paths) nids.insert(to_string(path.remote));
    for (const auto& route : status.routes) nids.insert(to_string(route.route.gateway));
    for (const PeerSettings& peer : session.node().settings().peers) {
        for (const Nid nid : peer.nids) nids.insert(to_string(nid));
    }
    return plain(nids);
}

Suggestions known_nets(Session& session, const Arguments&, std::string_view) {
    std::set<std::string> nets{"o2ib", "shm"};
    const Settings settings = session.node().settings();
    for (const auto& interface : settings.interfaces) nets.insert(to_string(interface.net));
    for (const auto& route : settings.routes) nets.insert(to_string(route.net));
    return plain(nets);
}

Suggestions host_interfaces(Session&, const Arguments&, std::string_view) {
    std::set<std::string> names;
    for (const auto& address : HostFacts::local().addresses) names.insert(address.interface);
    return plain(names);
}

Suggestions pools(Session& session, const Arguments&, std::string_view) {
    std::set<std::string> names{"frames"};
    for (const ShardStatus& shard : session.node().status().shards) {
        for (const PoolStatus& pool : shard.pools) names.insert(pool.name);
    }
    return plain(names);
}

Suggestions files(Session&, const Arguments&, std::string_view typed) {
    glob_t found{};
    glob(fmt::format("{}*", typed).c_str(), GLOB_MARK, nullptr, &found);
    const std::set<std::string> paths{found.gl_pathv, found.gl_pathv + found.gl_pathc};
    globfree(&found);
    return plain(paths);
}

Suggestions tunables(Session&, const Arguments&, std::string_view) {
    Suggestions suggestions;
    for (const auto table : {global_tunables(), interface_tunables()}) {
        for (const TunableInfo& tunable : table) {
            suggestions.push_back({tunable.name, tunable.summary});
        }
    }
    return suggestions;
}

Suggestions tunable_values(Session&, const Arguments& earlier, std::string_view) {
    const bool option = earlier.has("--TUNABLE");
    const std::string name = option ? earlier.all("--TUNABLE").back() : earlier["TUNABLE"];
    for (const auto table :
         {option ? interface_tunables() : global_tunables(), interface_tunables()}) {
        for (const TunableInfo& tunable : table) {
            if (tunable.name != name) continue;
            Suggestions suggestions = plain({tunable.choices.begin(), tunable.choices.end()});
            suggestions.push_back({tunable.range, tunable.summary, false});
            return suggestions;
        }
    }
    return {};
}

Suggestions first_keywords(Session&, const Arguments&, std::string_view) {
    std::set<std::string> keywords;
    for (const Spelling& spelling : spellings()) keywords.insert(spelling.keywords.front());
    return plain(keywords);
}

constexpr Placeholder all_placeholders[] = {
    {"NID", "An address on a net, such as 192.0.2.1@o2ib or 1@shm", known_nids},
    {"NIDS", "NIDs and ranges, joined by commas: 192.0.2.[2-8/2,11]@o2ib,3@shm", known_nids},
    {"NET", "A net, such as o2ib, o2ib1 or shm", known_nets},
    {"NAMES", "Network interfaces, joined by commas: ib0,ib1", host_interfaces},
    {"TUNABLE", "A name that show tunables lists", tunables},
    {"VALUE", "A value in the tunable's range", tunable_values},
    {"N", "A whole number, which may end in K, M or G (powers of 1000)", nullptr},
    {"SIZES", "Bytes, joined by commas, which may end in K or M (powers of 1024)", nullptr},
    {"SECONDS", "A time, such as 2 or 0.25", nullptr},
    {"POOL", "A name that show pools lists, or frames for the send buffers", pools},
    {"FILE", "A path, in quotes if it holds blanks", files},
    {"WORD", "The start of a command", first_keywords},
};

}  // namespace

std::span<const Placeholder> placeholders() { return all_placeholders; }

const Placeholder* find_placeholder(std::string_view name) {
    for (const Placeholder& placeholder : all_placeholders) {
        if (name == placeholder.name) return &placeholder;
    }
    return nullptr;
}

}  // namespace ulnet::testlnd
