// modprobe files. Their options are restated as lnetctl's sections, and read as those are.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "settings/reading.hpp"
#include "wire/address.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

constexpr auto npos = std::string_view::npos;
/// Of a line and its continuations. A kernel takes far less.
constexpr std::size_t max_line_bytes = std::size_t{256} << 10;

struct Word {
    std::string text;
    unsigned line;
};

struct Option {
    std::string_view file;
    unsigned line;
    std::string value;
};
using Options = std::map<std::string, Option, std::less<>>;

std::string_view first_word(std::string_view line) {
    line = text::trim(line);
    return line.substr(0, line.find_first_of(text::blanks));
}

bool is_directive(std::string_view word) {
    return word == "options" || word == "alias" || word == "install" || word == "remove" ||
           word == "blacklist" || word == "softdep" || word == "weakdep";
}

/// To modprobe and the kernel, they are the same.
std::string with_underscores(std::string name) {
    std::replace(name.begin(), name.end(), '-', '_');
    return name;
}

/// A line, and those that backslashes join to it.
class Statement {
public:
    Statement(std::string_view& rest, unsigned& line_count) : line_{line_count + 1} {
        for (bool more = true; more && !rest.empty();) {
            auto line = text::take_line(rest);
            ++line_count;
            line = line.substr(0, line.find_last_not_of(text::blanks) + 1);
            more = line.ends_with('\\');
            text_ += line.substr(0, line.size() - (more ? 1 : 0));
            line_ends_.push_back(text_.size());
        }
    }

    unsigned line() const { return line_; }
    std::string_view directive() const { return first_word(text_); }
    std::string_view module() const {
        return first_word(text::trim(text_).substr(directive().size()));
    }

    /// Without their quotes.
    std::vector<Word> words() const {
        if (text_.size() > max_line_bytes) {
            throw BrokenFile{line_, fmt::format("a line is longer than {} bytes", max_line_bytes)};
        }
        std::vector<Word> words;
        bool in_word = false;
        char open_quote = 0;
        for (std::size_t at = 0; at < text_.size(); ++at) {
            const char c = text_[at];
            if (open_quote == 0 && text::blanks.find(c) != npos) {
                in_word = false;
                continue;
            }
            if (!in_word && c == '#') break;
            if (!std::exchange(in_word, true)) words.push_back({{}, line_at(at)});
            if ((c < ' ' || c > '~') && c != '\t') {
                throw BrokenFile{line_at(at),
                                 "options must be plain ASCII: check for curly "
                                 "quotes and non-breaking spaces"};
            }
            if (c != '"' && c != '\'') {
                words.back().text += c;
            } else if (open_quote == 0 || open_quote == c) {
                open_quote = open_quote == 0 ? c : '\0';
            }
        }
        if (open_quote != 0) throw BrokenFile{words.back().line, "a quote is not closed"};
        return words;
    }

private:
    unsigned line_at(std::size_t at) const {
        return line_ +
               static_cast<unsigned>(std::upper_bound(line_ends_.begin(), line_ends_.end(), at) -
                                     line_ends_.begin());
    }

    unsigned line_;
    std::string text_;
    std::vector<std::size_t> line_ends_;
};

void add_options(Options& options, const Statement& statement, std::string_view file) {
    const auto words = statement.words();
    for (std::size_t i = 2; i < words.size(); ++i) {
        const auto& [word, line] = words[i];
        const auto equals = word.find('=');
        const auto key = with_underscores(word.substr(0, equals));
        if (key.empty() || key.size() > 64 || !text::is_plain_name(key) ||
            (key[0] >= '0' && key[0] <= '9')) {
            throw BrokenFile{line, text::quote(word) +
                                       " is not an option: write key=value with no "
                                       "spaces, or put the value in double quotes"};
        }
        // A flag is set by its name alone.
        options[key] = {file, line, equals == npos ? "1" : word.substr(equals + 1)};
    }
}

bool has_omni_path(const HostFacts& host) {
    return std::any_of(host.rdma_devices.begin(), host.rdma_devices.end(), [](const auto& name) {
        return name.starts_with("hfi") || name.starts_with("qib");
    });
}

void gather(Reading& reading, const ConfigText& file, Options& lnet, Options& ko2iblnd) {
    reading.file = file.name;
    unsigned line_count = 0;
    for (std::string_view rest = text::without_bom(file.text); !rest.empty();) {
        const Statement statement{rest, line_count};
        const auto directive = statement.directive();
        if (directive.empty() || directive.starts_with('#')) continue;
        if (!is_directive(directive)) {
            throw BrokenFile{statement.line(), text::quote(directive) +
                                                   " is not a modprobe directive: start with "
                                                   "`options`, or end the line above with \\"};
        }
        if (directive != "options") continue;
        const auto module = with_underscores(std::string{statement.module()});
        if (module.empty() || module.find('=') != npos) {
            throw BrokenFile{statement.line(), "`options` needs a module, such as lnet"};
        }
        if (module == "lnet") {
            add_options(lnet, statement, file.name);
        } else if (module == "ko2iblnd" ||
                   (module == "ko2iblnd_opa" && has_omni_path(reading.host))) {
            add_options(ko2iblnd, statement, file.name);
        } else {
            reading.model.notes.insert("the options of " + text::mention(statement.module()));
        }
    }
}

/// The rules of `ip2nets` or `routes`, each as its words.
std::vector<std::vector<std::string_view>> rules_of(std::string_view value) {
    std::vector<std::vector<std::string_view>> rules;
    while (!value.empty()) {
        const auto rule = value.substr(0, value.find(';'));
        value.remove_prefix(std::min(rule.size() + 1, value.size()));
        auto words = text::words(rule.substr(0, rule.find('#')));
        if (!words.empty()) rules.push_back(std::move(words));
    }
    return rules;
}

/// `net`, `net(if,if)`, `net(if)[cpts]` or `net(if[cpts],if[cpts])`.
YamlNode net_entry(const Model& model, std::string_view key, std::string_view spec, unsigned line) {
    const auto net = spec.substr(0, spec.find_first_of("(["));
    auto rest = spec.substr(net.size());
    YamlNode entry = YamlNode::map({}, {YamlNode::of_text(key, text::trim(net), line)});
    entry.line = line;
    YamlNode interfaces = YamlNode::map("interfaces");
    const auto add_interface = [&](std::string_view name) {
        interfaces.add(YamlNode::of_text(std::to_string(interfaces.children.size()), name, line));
    };
    if (rest.starts_with('(')) {
        const auto close = rest.find(')');
        if (close == npos) throw BrokenFile{line, text::quote(spec) + " lacks a `)`"};
        for (const auto name : text::words(rest.substr(1, close - 1), ", ")) add_interface(name);
        rest = text::trim(rest.substr(close + 1));
    }
    if (!rest.empty() && !rest.starts_with('[')) {
        throw BrokenFile{line, text::quote(spec) +
                                   " is not a net: write net(interface,...), and "
                                   "a comma before the next"};
    }
    if (interfaces.empty() && net.starts_with("o2ib")) {
        const auto name = model.ko2iblnd.find("ipif_name");
        add_interface(name == model.ko2iblnd.end() ? "ib0" : name->second.c_str());
    }
    if (!interfaces.empty()) entry.add(std::move(interfaces));
    if (!rest.empty()) entry.add(YamlNode::of_text("CPT", rest, line));
    return entry;
}

void read_networks(Reading& reading, const Option& option) {
    for (const auto spec : text::words(option.value, ",")) {
        read_net(reading, net_entry(reading.model, "net type", spec, option.line));
    }
}

void read_ip2nets(Reading& reading, const Option& option) {
    for (const auto& words : rules_of(option.value)) {
        if (words.size() < 2) {
            throw BrokenFile{option.line, "the ip2nets rule for " + text::quote(words[0]) +
                                              " needs an address pattern, such as 192.0.2.*"};
        }
        YamlNode entry = net_entry(reading.model, "net-spec", words[0], option.line);
        YamlNode ranges = YamlNode::map("ip-range");
        for (std::size_t i = 1; i < words.size(); ++i) {
            ranges.add(YamlNode::of_text(std::to_string(i - 1), words[i], option.line));
        }
        entry.add(std::move(ranges));
        read_ip2nets_rule(reading, entry);
    }
}

/// `o2ib1`, `o2ib[1-4]` or `[o2ib1,tcp]`.
std::vector<std::string> expand_nets(std::string_view word, unsigned line) {
    const auto open = word.find('[');
    if (open == npos || !word.ends_with(']')) return {std::string{word}};
    std::vector<std::string> nets;
    if (open == 0) {
        for (const auto net : text::words(word.substr(1, word.size() - 2), ",")) {
            nets.emplace_back(net);
        }
        return nets;
    }
    const auto numbers = wire::NumberSet::parse(word.substr(open), 65535);
    if (!numbers || numbers->size() > max_routes) {
        throw BrokenFile{line, fmt::format("{} is not a range of up to {} nets, such as o2ib[1-4]",
                                           text::quote(word), max_routes)};
    }
    for (const auto number : numbers->expand()) {
        nets.push_back(fmt::format("{}{}", word.substr(0, open), number));
    }
    return nets;
}

void read_routes(Reading& reading, const Option& option) {
    const auto field = [&](std::string_view key, std::string_view text) {
        return YamlNode::of_value(key, text, option.line);
    };
    for (const auto& words : rules_of(option.value)) {
        const bool has_hops = words.size() > 1 && text::parse_integer(words[1]);
        const auto gateways = std::span{words}.subspan(has_hops ? 2 : 1);
        if (gateways.empty()) {
            throw BrokenFile{option.line, "the route to " + text::quote(words[0]) +
                                              " needs a gateway, such as 192.0.2.1@o2ib"};
        }
        for (const auto& net : expand_nets(words[0], option.line)) {
            for (const auto gateway : gateways) {
                const auto colon = gateway.find(':', gateway.find('@'));
                read_route(
                    reading,
                    YamlNode::map(
                        {}, {field("net", net), field("gateway", gateway.substr(0, colon)),
                             field("hop", has_hops ? words[1] : "-1"),
                             field("priority", colon == npos ? "0" : gateway.substr(colon + 1))}));
            }
        }
    }
}

void read_option(Reading& reading, std::string_view module, const std::string& key,
                 const Option& option) {
    reading.file = option.file;
    if (module == "lnet" && key == "networks") return read_networks(reading, option);
    if (module == "lnet" && key == "ip2nets") return read_ip2nets(reading, option);
    if (module == "lnet" && key == "routes") return read_routes(reading, option);
    const auto value = YamlNode::of_text(key, option.value, option.line);
    read_section(reading, YamlNode::map("module options", {YamlNode::map(module, {value})}));
}

}  // namespace

bool is_modprobe(std::string_view text) {
    for (text = text::without_bom(text); !text.empty();) {
        const auto word = first_word(text::take_line(text));
        if (!word.empty() && !word.starts_with('#')) return is_directive(word);
    }
    return false;
}

void read_modprobe(Reading& reading, const std::vector<const ConfigText*>& files) {
    Options lnet, ko2iblnd;
    for (const ConfigText* file : files) gather(reading, *file, lnet, ko2iblnd);
    if (const auto ip2nets = lnet.find("ip2nets"), networks = lnet.find("networks");
        ip2nets != lnet.end() && networks != lnet.end() && !ip2nets->second.value.empty() &&
        !networks->second.value.empty()) {
        reading.file = ip2nets->second.file;
        throw BrokenFile{ip2nets->second.line, "give either networks or ip2nets, not both"};
    }
    reading.from_modprobe = true;
    for (const auto& [key, option] : ko2iblnd) read_option(reading, "ko2iblnd", key, option);
    for (const auto& [key, option] : lnet) read_option(reading, "lnet", key, option);
    reading.from_modprobe = false;
}

}  // namespace ulnet::settings
