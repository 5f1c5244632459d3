#pragma once

/// \file
/// YAML as lnetctl understands it: keys keep their order and may repeat, and all values are text.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ulnet::settings {

/// Thrown by the readers of configuration files. `Config` catches it.
struct BrokenFile {
    unsigned line;
    std::string cause;
};

struct YamlNode {
    enum class Kind : std::uint8_t { scalar, list, map };

    Kind kind = Kind::scalar;
    bool bare = false;  ///< Written without quotes even if that reads as a number or a flag.
    unsigned line = 0;
    std::string key;  ///< Empty in a list.
    std::string text;
    std::vector<YamlNode> children;

    static YamlNode of_text(std::string_view key, std::string_view text, unsigned line = 0);
    /// A number or a flag, if `text` is one.
    static YamlNode of_value(std::string_view key, std::string_view text, unsigned line = 0);
    static YamlNode list(std::string_view key, std::vector<YamlNode> children = {});
    static YamlNode map(std::string_view key, std::vector<YamlNode> children = {});

    bool empty() const noexcept { return text.empty() && children.empty(); }
    /// The key has no value, not even `""`.
    bool unset() const noexcept { return empty() && (bare || kind != Kind::scalar); }
    /// Ignores case, because people write `LND tunables`.
    bool is(std::string_view name) const noexcept;
    void add(YamlNode child) { children.push_back(std::move(child)); }

    // These throw BrokenFile if the node has another shape.
    const std::string& scalar() const;
    std::span<const YamlNode> fields() const;
    /// A list's items. A lone map counts as a list of one.
    std::span<const YamlNode> entries() const;
    /// The scalars of a list or a numbered map, or this one.
    std::span<const YamlNode> values() const;
    /// Null if the key is missing or has no value.
    const YamlNode* find(std::string_view name) const;
    const YamlNode& require(std::string_view name) const;
};

/// The top-level keys of all the documents in `text`. Throws BrokenFile.
std::vector<YamlNode> parse_yaml(std::string_view text);

/// One top-level key, indented in the only way that every lnetctl reads.
std::string write_yaml(const YamlNode& section, std::string_view line_prefix = {});

}  // namespace ulnet::settings
