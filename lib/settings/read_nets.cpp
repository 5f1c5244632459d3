// The `net` and `ip2nets` sections, in every release's layout.

#include <fmt/core.h>

#include <algorithm>

#include "settings/reading.hpp"
#include "settings/validate.hpp"
#include "wire/address.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

constexpr std::size_t max_keys = 256;

/// The keys of a net, or of one of its NIs. Releases disagree on which block holds a tunable, so
/// it counts in any of them.
class Keys {
public:
    struct Found {
        const YamlNode* node;
        Block block;
    };

    /// What is read later wins.
    void read(Reading& reading, const YamlNode& map, Block block = Block::none) {
        for (const YamlNode& field : map.fields()) {
            if (field.unset() || is_not_a_setting(field, block)) continue;
            if (field.is("interfaces")) {
                for (const YamlNode& value : field.values()) {
                    if (const auto inner = block_of(value)) read(reading, value, *inner);
                }
            } else if (const auto inner = block_of(field)) {
                read(reading, field, *inner);
            } else if (field.kind == YamlNode::Kind::scalar || field.is("CPT")) {
                add(field, block);
            } else {
                note_unknown(reading, field);
            }
        }
    }

    const std::map<std::string, Found>& all() const { return found_; }
    const YamlNode* find(const std::string& key) const {
        const auto found = found_.find(key);
        return found == found_.end() ? nullptr : found->second.node;
    }

    static std::optional<Block> block_of(const YamlNode& field) {
        if (field.is("tunables")) return Block::tunables;
        if (field.is("lnd tunables")) return Block::lnd_tunables;
        if (field.is("ulnet")) return Block::none;
        return std::nullopt;
    }

private:
    static bool is_not_a_setting(const YamlNode& field, Block block) {
        // A kernel exports the time-out that it has worked out, and never imports it.
        if (block == Block::lnd_tunables && field.is("timeout")) return true;
        return is_one_of(
            field, {"net type", "net", "net-spec", "local NI(s)", "nid", "ip-range", "status",
                    "statistics", "sent_stats", "received_stats", "dropped_stats", "health stats",
                    "udsp info", "dev cpt", "tcp bonding", "seq_no"});
    }

    void add(const YamlNode& field, Block block) {
        std::string key = text::lower(field.key);
        if (const auto* tunable = find_tunable<Tunables>(key)) {
            key = tunable->name;
            block = tunable->block;
        } else if (key == "cpt") {
            key = "CPT";
            block = Block::none;
        } else if (key == "peer_timeout" || key == "peer_buffer_credits") {
            block = Block::tunables;
        } else if (block == Block::tunables) {
            block = Block::lnd_tunables;
        }
        found_[key] = {&field, block};
        if (found_.size() > max_keys) {
            throw BrokenFile{field.line, fmt::format("a net has more than {} keys", max_keys)};
        }
    }

    std::map<std::string, Found> found_;
};

struct NamedInterface {
    std::string name, cpts;
    unsigned line;
};

std::string checked_cpts(std::string_view cpts, unsigned line) {
    if (!wire::NumberSet::parse(cpts, 65535)) {
        throw BrokenFile{line, text::quote(cpts) + " is not a list of CPTs, such as [0,1]"};
    }
    return std::string{cpts};
}

std::string cpts_of(const YamlNode& node) {
    if (node.kind != YamlNode::Kind::list) return checked_cpts(kept_text(node), node.line);
    std::string cpts;
    for (const YamlNode& item : node.children) cpts += (cpts.empty() ? "[" : ",") + item.scalar();
    return cpts_of(YamlNode::of_text(node.key, cpts + ']', node.line));
}

std::vector<NamedInterface> named_interfaces(const YamlNode& entry) {
    std::vector<NamedInterface> named;
    const YamlNode* interfaces = entry.find("interfaces");
    if (interfaces == nullptr) return named;
    for (const YamlNode& value : interfaces->values()) {
        if (Keys::block_of(value)) continue;
        for (const auto word : text::words(value.scalar(), ",")) {
            const auto name = word.substr(0, word.find('['));
            or_throw(check_interface_name(name), value.line);
            const auto cpts = word.substr(name.size());
            named.push_back({std::string{name}, cpts.empty() ? "" : checked_cpts(cpts, value.line),
                             value.line});
        }
    }
    return named;
}

void add_interface(Reading& reading, InterfaceSettings identity, const Keys& keys,
                   const std::string& cpts, unsigned line) {
    Interface interface { .settings = std::move(identity) };
    if (const YamlNode* driver = keys.find("driver")) {
        or_throw(set_tunable(interface.settings.tunables, "driver", driver->text), driver->line);
    }
    Stated stated;
    for (const auto& [key, found] : keys.all()) {
        const auto* tunable = interface.served() ? find_tunable<Tunables>(key) : nullptr;
        if (tunable != nullptr) {
            if (auto value = checked_value(reading, *tunable, *found.node)) {
                stated[tunable] = std::move(*value);
            }
        } else if (key != "use_nid") {
            interface.kept[key] = {key == "CPT" ? cpts_of(*found.node) : kept_text(*found.node),
                                   found.block};
        }
    }
    if (!cpts.empty()) interface.kept["CPT"] = {cpts, Block::none};
    if (interface.served()) or_throw(validate(interface.settings), line);

    // A second mention in one call, as from an appended `net show`, adds to the first.
    auto earlier = std::find_if(
        reading.interfaces.begin(), reading.interfaces.end(),
        [&](const auto& other) { return same_interface(other.identity, interface.settings); });
    if (earlier == reading.interfaces.end()) {
        reading.interfaces.push_back({interface.settings, std::move(stated)});
    } else {
        stated.merge(earlier->tunables);
        earlier->tunables = std::move(stated);
        for (auto& other : reading.model.interfaces) {
            if (same_interface(other.settings, interface.settings))
                interface.kept.merge(other.kept);
        }
    }
    or_throw(reading.model.add(std::move(interface)), line);
}

void add_named(Reading& reading, Net net, const std::vector<NamedInterface>& named,
               const Keys& keys) {
    for (const auto& [name, cpts, line] : named) {
        add_interface(reading, {.net = net, .name = name}, keys, cpts, line);
    }
}

void read_ni(Reading& reading, Net net, const YamlNode& ni, Keys keys) {
    keys.read(reading, ni);
    const auto named = named_interfaces(ni);
    const YamlNode* nid = ni.find("nid");
    const YamlNode* use_nid = keys.find("use_nid");
    const bool by_address =
        nid != nullptr && use_nid != nullptr && parse_flag(use_nid->text) == true;
    if (!named.empty() && !by_address) return add_named(reading, net, named, keys);

    InterfaceSettings identity{.net = net};
    if (nid != nullptr && (can_serve(net, {}) || !is_ipv6_nid(nid->scalar()))) {
        const Nid own = or_throw(parse_nid(nid->scalar()), nid->line);
        if (own.net() != net) {
            throw BrokenFile{nid->line, fmt::format("{} is not on this entry's net, {}",
                                                    to_string(own), to_string(net))};
        }
        identity.address = own.address();
    }
    add_interface(reading, std::move(identity), keys, {}, ni.line);
}

Net net_of(const YamlNode& entry, std::string_view key, std::string_view other_key) {
    const YamlNode* other = entry.find(key) == nullptr ? entry.find(other_key) : nullptr;
    const YamlNode& node = other != nullptr ? *other : entry.require(key);
    return or_throw(parse_net(node.scalar()), node.line);
}

/// The names of the local interfaces that have an address in one of the ranges.
std::vector<std::string> matching_interfaces(const HostFacts& host, const YamlNode& ranges) {
    std::vector<std::string> names;
    for (const YamlNode& range : ranges.values()) {
        const auto pattern = wire::AddressSet::parse(range.scalar(), wire::AddressForm::dotted);
        if (!pattern) {
            throw BrokenFile{range.line, text::quote(range.text) +
                                             " is not an address pattern, such as 192.0.2.[1-8], "
                                             "192.0.*.* or 192.0.2.0/24"};
        }
        for (const auto& [name, address] : host.addresses) {
            if (name != "lo" && pattern->contains(address) &&
                std::find(names.begin(), names.end(), name) == names.end()) {
                names.push_back(name);
            }
        }
    }
    return names;
}

}  // namespace

void read_net(Reading& reading, const YamlNode& entry) {
    const Net net = net_of(entry, "net type", "net");
    if (net.type() == NetType::lo) return;
    const YamlNode* nis = entry.find("local NI(s)");
    if (nis == nullptr) return read_ni(reading, net, entry, {});
    Keys keys;
    keys.read(reading, entry);
    const auto misplaced = named_interfaces(entry);
    add_named(reading, net, misplaced, keys);
    for (const YamlNode& ni : nis->entries()) {
        if (misplaced.empty() || ni.find("interfaces") != nullptr) {
            read_ni(reading, net, ni, keys);
        } else {
            Keys own = keys;
            own.read(reading, ni);
            add_named(reading, net, misplaced, own);
        }
    }
}

void read_ip2nets_rule(Reading& reading, const YamlNode& entry) {
    const Net net = net_of(entry, "net-spec", "net type");
    auto named = named_interfaces(entry);
    bool applies = true;
    if (named.empty() || entry.find("ip-range") != nullptr) {
        const auto matching = matching_interfaces(reading.host, entry.require("ip-range"));
        const auto matches = [&](const NamedInterface& interface) {
            return std::find(matching.begin(), matching.end(), interface.name) != matching.end();
        };
        // The module option lets the address of one interface select another.
        applies = !matching.empty() &&
                  (reading.from_modprobe || std::all_of(named.begin(), named.end(), matches));
        if (named.empty()) {
            for (const auto& name : matching) named.push_back({name, {}, entry.line});
        }
    }
    if (net.type() == NetType::lo || reading.matched_nets.contains(net)) return;
    if (!applies) return reading.model.unmatched_ip2nets.add(entry);
    reading.matched_nets.insert(net);
    Keys keys;
    keys.read(reading, entry);
    add_named(reading, net, named, keys);
}

void resolve_tunables(Reading& reading) {
    for (auto& interface : reading.model.interfaces) {
        const auto own = std::find_if(
            reading.interfaces.begin(), reading.interfaces.end(), [&](const auto& stated) {
                return same_interface(stated.identity, interface.settings);
            });
        if (own == reading.interfaces.end() || !interface.served()) continue;
        // Tunables belong to the net: what an NI leaves out comes from the first that has it.
        Stated stated = own->tunables;
        for (const auto& other : reading.interfaces) {
            if (other.identity.net != interface.settings.net) continue;
            stated.insert(other.tunables.begin(), other.tunables.end());
        }
        interface.settings.tunables = reading.model.defaults;
        for (const auto& [tunable, value] : stated) {
            or_throw(tunable->set(interface.settings.tunables, value), 0);
        }
    }
}

}  // namespace ulnet::settings
