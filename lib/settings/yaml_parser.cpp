// libyaml's events, as a tree of bounded size.

#include <fmt/core.h>
#include <yaml.h>

#include <algorithm>
#include <map>
#include <new>
#include <set>

#include "settings/yaml.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

using Kind = YamlNode::Kind;

constexpr unsigned max_depth = 32;
constexpr std::size_t max_key_bytes = 256;
constexpr std::size_t max_values = 2'000'000;
constexpr std::size_t max_copied_bytes = std::size_t{16} << 20;

std::string_view view(const yaml_char_t* text) {
    return text == nullptr ? "" : reinterpret_cast<const char*>(text);
}

class Parser {
public:
    explicit Parser(std::string_view text) : text_{text} {
        if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc{};
        yaml_parser_set_input_string(
            &parser_, reinterpret_cast<const unsigned char*>(text.empty() ? "" : text.data()),
            text.size());
    }
    Parser(const Parser&) = delete;
    Parser& operator=(const Parser&) = delete;
    ~Parser() {
        yaml_event_delete(&event_);
        yaml_parser_delete(&parser_);
    }

    std::vector<YamlNode> sections() {
        std::vector<YamlNode> all;
        while (next() != YAML_STREAM_END_EVENT) {
            if (event_.type != YAML_DOCUMENT_START_EVENT) continue;
            next();
            YamlNode document = node(0);
            if (document.kind != Kind::map && !document.empty()) {
                throw BrokenFile{document.line,
                                 "expected a section such as `net:`, or a modprobe line such as "
                                 "`options lnet networks=o2ib(ib0)`"};
            }
            std::move(document.children.begin(), document.children.end(), std::back_inserter(all));
        }
        return all;
    }

private:
    yaml_event_type_t next() {
        yaml_event_delete(&event_);
        if (yaml_parser_parse(&parser_, &event_) == 0) throw syntax_error();
        return event_.type;
    }

    unsigned line() const { return static_cast<unsigned>(event_.start_mark.line + 1); }

    BrokenFile syntax_error() const {
        if (parser_.error == YAML_MEMORY_ERROR) throw std::bad_alloc{};
        std::string cause = parser_.problem;
        if (parser_.error == YAML_READER_ERROR) {
            const auto before = text_.substr(0, parser_.problem_offset);
            return {static_cast<unsigned>(std::count(before.begin(), before.end(), '\n') + 1),
                    cause + ": this is not UTF-8 text"};
        }
        const std::string_view context = parser_.context != nullptr ? parser_.context : "";
        // These two are noticed only some lines later.
        const bool unfinished = context.ends_with("quoted scalar") || context.ends_with("key");
        const auto mark = unfinished ? parser_.context_mark : parser_.problem_mark;
        if (!context.empty()) cause += fmt::format(" {}", context);
        if (context.ends_with("alias")) {
            cause += ": put a value that starts with * in quotes";
        } else if (has_tab(mark.line)) {
            cause += ": use spaces, not tabs";
        } else if (context.find("block") != std::string_view::npos) {
            cause += ": check the indentation";
        }
        return {static_cast<unsigned>(mark.line + 1), std::move(cause)};
    }

    bool has_tab(std::size_t line_index) const {
        std::string_view rest = text_;
        while (line_index-- > 0) text::take_line(rest);
        return text::take_line(rest).find('\t') != std::string_view::npos;
    }

    void check_depth(unsigned depth) const {
        if (depth > max_depth) {
            throw BrokenFile{line(), fmt::format("nested more than {} levels deep", max_depth)};
        }
    }

    /// Anchors and aliases are copies, which a few lines could otherwise multiply without end.
    void pay_for_copy(const YamlNode& node, unsigned depth) {
        check_depth(depth);
        copied_bytes_ += sizeof node + node.key.size() + node.text.size();
        if (copied_bytes_ > max_copied_bytes) {
            throw BrokenFile{
                line(), fmt::format("aliases expand to more than {} MiB", max_copied_bytes >> 20)};
        }
        for (const YamlNode& child : node.children) pay_for_copy(child, depth + 1);
    }

    YamlNode alias(unsigned depth) {
        const auto name = view(event_.data.alias.anchor);
        const auto anchor = anchors_.find(name);
        if (anchor == anchors_.end()) {
            throw BrokenFile{line(), fmt::format("there is no anchor called {}: put a value that "
                                                 "starts with * in quotes",
                                                 text::quote(name))};
        }
        pay_for_copy(anchor->second, depth);
        return anchor->second;
    }

    /// The node that the current event starts.
    YamlNode node(unsigned depth) {
        check_depth(depth);
        if (++values_ > max_values) {
            throw BrokenFile{line(), fmt::format("more than {} keys and values", max_values)};
        }
        if (event_.type == YAML_ALIAS_EVENT) return alias(depth);
        YamlNode made{.line = line()};
        std::string anchor;
        if (event_.type == YAML_SCALAR_EVENT) {
            const auto& scalar = event_.data.scalar;
            anchor = view(scalar.anchor);
            made.bare = scalar.style == YAML_PLAIN_SCALAR_STYLE;
            made.text.assign(reinterpret_cast<const char*>(scalar.value), scalar.length);
        } else if (event_.type == YAML_SEQUENCE_START_EVENT) {
            anchor = view(event_.data.sequence_start.anchor);
            made.kind = Kind::list;
            while (next() != YAML_SEQUENCE_END_EVENT) made.add(node(depth + 1));
        } else {
            anchor = view(event_.data.mapping_start.anchor);
            made.kind = Kind::map;
            read_fields(made, depth + 1);
        }
        if (!anchor.empty()) {
            pay_for_copy(made, depth);
            anchors_[anchor] = made;
        }
        return made;
    }

    void read_fields(YamlNode& map, unsigned depth) {
        std::vector<YamlNode> merged;
        while (next() != YAML_MAPPING_END_EVENT) {
            YamlNode key = node(depth);
            if (key.text.empty() || key.text.size() > max_key_bytes) {
                throw BrokenFile{key.line,
                                 fmt::format("a key must be text of 1 to {} bytes", max_key_bytes)};
            }
            next();
            YamlNode value = node(depth);
            // What other programs write for a key with no value.
            if (value.bare && (value.text == "null" || value.text == "~")) value.text.clear();
            value.line = key.line;
            value.key = std::move(key.text);
            (key.bare && value.key == "<<" ? merged : map.children).push_back(std::move(value));
        }
        if (!merged.empty()) merge(map, merged);
    }

    static void merge(YamlNode& map, const std::vector<YamlNode>& sources) {
        std::set<std::string> present;
        for (const YamlNode& field : map.children) present.insert(field.key);
        for (const YamlNode& source : sources) {
            for (const YamlNode& entry : source.entries()) {
                for (const YamlNode& field : entry.fields()) {
                    if (present.insert(field.key).second) map.add(field);
                }
            }
        }
    }

    std::string_view text_;
    yaml_parser_t parser_{};
    yaml_event_t event_{};
    std::map<std::string, YamlNode, std::less<>> anchors_;
    std::size_t values_ = 0, copied_bytes_ = 0;
};

/// What comes with text copied from a web page. YAML would take it for part of a key or a value.
void refuse_pasted_marks(std::string_view rest) {
    for (unsigned number = 1; !rest.empty(); ++number) {
        const auto line = text::take_line(rest);
        if (line.starts_with("```")) throw BrokenFile{number, "remove the Markdown fence"};
        if (line.substr(0, line.find('#')).find("\u00a0") != std::string_view::npos) {
            throw BrokenFile{number, "replace the non-breaking space with a plain one"};
        }
    }
}

}  // namespace

std::vector<YamlNode> parse_yaml(std::string_view text) {
    refuse_pasted_marks(text);
    return Parser{text}.sections();
}

}  // namespace ulnet::settings
