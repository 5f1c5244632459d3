#pragma once

/// \file
/// One call's files, on their way into a Model. Whatever finds a fault throws BrokenFile.

#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "settings/model.hpp"

namespace ulnet::settings {

/// The tunables that a file states, as text that is known to be valid.
using Stated = std::map<const Tunable<Tunables>*, std::string>;

struct Reading {
    Model& model;
    const HostFacts& host;

    std::string_view file;  ///< The one to blame.
    bool from_modprobe = false;

    struct StatedInterface {
        InterfaceSettings identity;
        Stated tunables;
    };
    std::vector<StatedInterface> interfaces;
    std::set<Net> matched_nets;
    std::set<std::pair<Net, Nid>> routes;
    std::map<Nid, std::size_t> peer_of;  ///< Indices into the model's peers.
    std::size_t expanded_nids = 0;
};

template <class T>
T or_throw(Result<T> result, unsigned line) {
    if (!result) throw BrokenFile{line, std::move(result.error().message)};
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

bool is_one_of(const YamlNode& node, std::initializer_list<std::string_view> keys);
/// Remembers a key that is neither used nor kept.
void note_unknown(Reading& reading, const YamlNode& node);
/// The value of a key that is only kept.
const std::string& kept_text(const YamlNode& node);
/// The value, or what a kernel would make of it. Nothing, if it stands for "unset".
template <class Owner>
std::optional<std::string> checked_value(Reading& reading, const Tunable<Owner>& tunable,
                                         const YamlNode& node);
bool is_ipv6_nid(std::string_view text);

/// Any top-level key.
void read_section(Reading& reading, const YamlNode& section);

void read_net(Reading& reading, const YamlNode& entry);
void read_ip2nets_rule(Reading& reading, const YamlNode& entry);
/// Gives the interfaces their tunables, once every file's module options are known.
void resolve_tunables(Reading& reading);

void read_route(Reading& reading, const YamlNode& entry);
void read_peer(Reading& reading, const YamlNode& entry);

bool is_modprobe(std::string_view text);
/// All at once, because lines for one module add up.
void read_modprobe(Reading& reading, const std::vector<const ConfigText*>& files);

}  // namespace ulnet::settings
