// Top-level keys, the node-wide sections, and what the other sections' readers share.

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

#include "settings/reading.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

constexpr std::size_t max_kept_text_bytes = 1024;

template <class Owner>
bool apply(Reading& reading, Owner& owner, const Tunable<Owner>* tunable, const YamlNode& field) {
    if (tunable == nullptr) return false;
    if (const auto value = checked_value(reading, *tunable, field)) {
        or_throw(tunable->set(owner, *value), field.line);
    }
    return true;
}

template <class Owner>
bool apply(Reading& reading, Owner& owner, const YamlNode& field) {
    return apply(reading, owner, find_tunable<Owner>(text::lower(field.key)), field);
}

void read_global(Reading& reading, const YamlNode& field) {
    Settings& settings = reading.model.settings;
    if (field.is("lnd_timeout") || apply(reading, settings.global, field) ||
        apply(reading, settings.limits, field)) {
        return;
    }
    reading.model.global[field.is("max_intf") ? "max_interfaces" : field.key] = kept_text(field);
}

void read_numa(Reading& reading, const YamlNode& field) {
    if (!field.is("range")) return note_unknown(reading, field);
    apply(reading, reading.model.settings.global, find_tunable<GlobalSettings>("numa_range"),
          field);
}

void read_routing(Reading& reading, const YamlNode& field) {
    if (field.is("enable")) {
        reading.model.routing["enable"] = kept_text(field);
    } else if (!field.key.starts_with("cpt[")) {
        note_unknown(reading, field);
    }
}

void read_buffers(Reading& reading, const YamlNode& field) {
    if (!is_one_of(field, {"tiny", "small", "large"})) return note_unknown(reading, field);
    reading.model.buffers[text::lower(field.key)] = kept_text(field);
}

void read_lnet_option(Reading& reading, const YamlNode& option) {
    GlobalSettings& global = reading.model.settings.global;
    if (option.is("lnet_peer_discovery_disabled")) {
        const auto disabled = parse_flag(option.scalar());
        if (!disabled) {
            throw BrokenFile{option.line, fmt::format("{} must be 0 or 1, not {}", option.key,
                                                      text::quote(option.text))};
        }
        global.discovery = !*disabled;
    } else if (!apply(reading, global, option)) {
        reading.model.lnet[option.key] = kept_text(option);
    }
}

void read_ko2iblnd_option(Reading& reading, const YamlNode& option) {
    Model& model = reading.model;
    if (const auto* tunable = find_module_tunable(option.key)) {
        apply(reading, model.defaults, tunable, option);
        model.ko2iblnd[std::string{tunable->name}] = tunable->get(model.defaults);
    } else {
        model.ko2iblnd[option.key] = kept_text(option);
    }
}

void read_module(Reading& reading, const YamlNode& module) {
    if (!is_one_of(module, {"lnet", "ko2iblnd"})) return note_unknown(reading, module);
    for (const YamlNode& option : module.fields()) {
        (module.is("lnet") ? read_lnet_option : read_ko2iblnd_option)(reading, option);
    }
}

void read_udsp(Reading& reading, const YamlNode& entry) {
    const auto fields = entry.fields();
    YamlNode rule = YamlNode::map({}, {fields.begin(), fields.end()});
    std::erase_if(rule.children, [](const YamlNode& field) { return field.is("seq_no"); });
    reading.model.udsp.add(std::move(rule));
}

template <auto ReadField>
void read_fields(Reading& reading, const YamlNode& entry) {
    for (const YamlNode& field : entry.fields()) {
        if (!field.is("seq_no") && !field.empty()) ReadField(reading, field);
    }
}

struct Section {
    std::string_view key;
    void (*read_entry)(Reading&, const YamlNode&);
};

constexpr Section sections[] = {
    {"net", read_net},
    {"ip2nets", read_ip2nets_rule},
    {"route", read_route},
    {"peer", read_peer},
    {"global", read_fields<read_global>},
    {"udsp", read_udsp},
    {"routing", read_fields<read_routing>},
    {"buffers", read_fields<read_buffers>},
    {"numa", read_fields<read_numa>},
    {"module options", read_fields<read_module>},
};

/// Kernels take these values, and use others in their place.
std::optional<std::int64_t> replacement(std::string_view name, std::int64_t value, std::int64_t min,
                                        std::int64_t max) {
    const bool clamped =
        name == "peer_credits" || name == "peer_credits_hiw" || name == "concurrent_sends";
    if (!clamped || value < 0 || (value >= min && value <= max)) return std::nullopt;
    return std::clamp(value, min, max);
}

}  // namespace

bool is_one_of(const YamlNode& node, std::initializer_list<std::string_view> keys) {
    return std::any_of(keys.begin(), keys.end(), [&](auto key) { return node.is(key); });
}

void note_unknown(Reading& reading, const YamlNode& node) {
    reading.model.notes.insert("the unknown key " + text::quote(node.key));
}

const std::string& kept_text(const YamlNode& node) {
    if (node.scalar().size() > max_kept_text_bytes) {
        throw BrokenFile{node.line, fmt::format("the value of {} is longer than {} bytes",
                                                text::quote(node.key), max_kept_text_bytes)};
    }
    return node.text;
}

template <class Owner>
std::optional<std::string> checked_value(Reading& reading, const Tunable<Owner>& tunable,
                                         const YamlNode& node) {
    std::string value = node.scalar();
    if (const auto number = text::parse_integer(value)) {
        if (*number == -1 && tunable.block == Block::tunables) return std::nullopt;
        if (const auto used = replacement(tunable.name, *number, tunable.min, tunable.max)) {
            value = std::to_string(*used);
        } else if (*number == 0 && tunable.min == 1 && tunable.name != "service") {
            value = tunable.get(Owner{});
        }
        if (value != node.text) {
            reading.model.notes.insert(
                fmt::format("{}={} ({} is used)", tunable.name, *number, value));
        }
    }
    Owner scratch;
    or_throw(tunable.set(scratch, value), node.line);
    return value;
}
template std::optional<std::string> checked_value(Reading&, const Tunable<Tunables>&,
                                                  const YamlNode&);

bool is_ipv6_nid(std::string_view text) {
    const auto at = text.find('@');
    if (at == std::string_view::npos || text.find(':') > at) return false;
    in6_addr address{};
    return inet_pton(AF_INET6, std::string{text.substr(0, at)}.c_str(), &address) == 1 &&
           parse_net(text.substr(at + 1));
}

void read_section(Reading& reading, const YamlNode& section) {
    if (is_one_of(section, {"statistics", "ping", "discover", "seq_no"})) return;
    for (const Section& known : sections) {
        if (!section.is(known.key)) continue;
        for (const YamlNode& entry : section.entries()) {
            if (!entry.empty()) known.read_entry(reading, entry);
        }
        return;
    }
    throw BrokenFile{section.line,
                     fmt::format("{} is not a section: check the indentation, or choose from net, "
                                 "ip2nets, route, peer, global, udsp, routing and buffers",
                                 text::quote(section.key))};
}

}  // namespace ulnet::settings
