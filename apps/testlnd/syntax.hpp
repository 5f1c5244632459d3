#pragma once

/// \file
/// A command's usage line is its grammar: the text that `help` prints also parses and completes it.
///
///     route add --net NET --gateway NIDS [--hop N]
///
/// Lower-case words come first and name the command. `NID` is a value, `FILE...` one or more, and
/// `on|off` one of those words. Brackets make a part optional. Options, and switches such as
/// `[json]`, may come in any order. `[--TUNABLE VALUE]...` takes any option that is not listed.

#include "testlnd/words.hpp"

namespace ulnet::testlnd {

struct Parameter {
    std::string option;  ///< `--net` or `json`. Empty: the value is known by its place.
    std::string value;   ///< `NID` or `on|off`. Empty: a switch.
    bool optional = false;
    bool repeated = false;

    /// What Arguments knows it by.
    const std::string& key() const noexcept { return option.empty() ? value : option; }
    bool takes_any_option() const noexcept { return repeated && !option.empty(); }
    /// Empty unless the value is one of a few words.
    Words choices() const;
};

/// What was typed for each parameter. An option that was not listed is under `--TUNABLE` and
/// `VALUE`, with its name spelled as a tunable's.
class Arguments {
public:
    void add(std::string key, std::string value);

    bool has(std::string_view key) const { return !all(key).empty(); }
    Words all(std::string_view key) const;
    /// Repeated values are joined by blanks.
    std::string operator[](std::string_view key) const { return join(all(key)); }

private:
    std::vector<std::pair<std::string, std::string>> given_;
};

/// How far some words have got through a Syntax.
struct Progress {
    Arguments arguments;
    const Parameter* open_option = nullptr;  ///< The last word named it, so its value comes next.
    const Parameter* next_value = nullptr;   ///< What takes the next word that is no option.
};

class Syntax {
public:
    Syntax(std::string usage);
    Syntax(const char* usage) : Syntax{std::string{usage}} {}

    const std::string& usage() const noexcept { return usage_; }
    const Words& keywords() const noexcept { return keywords_; }
    const std::vector<Parameter>& parameters() const noexcept { return parameters_; }

    /// Reads the words after the keywords, which may be only the first few.
    Progress read(std::span<const std::string> words) const;
    /// The same, and refuses them if anything is missing.
    Arguments parse(std::span<const std::string> words) const;

private:
    const Parameter* find_option(std::string_view name) const;
    const Parameter* value_after(const Parameter* previous) const;
    void read_option(std::string_view word, Progress& progress) const;

    std::string usage_;
    Words keywords_;
    std::vector<Parameter> parameters_;
};

/// `peer_credits` for `--peer-credits`.
std::string tunable_of_option(std::string_view option);
/// `--peer-credits` for `peer_credits`.
std::string option_of_tunable(std::string_view tunable);

}  // namespace ulnet::testlnd
