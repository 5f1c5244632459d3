// YamlNode's accessors, and the writer. libyaml's own cannot indent a list under its key, which
// lnetctl needed until 2.15.

#include "settings/yaml.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "settings/tunables.hpp"
#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

using Kind = YamlNode::Kind;

std::string name_of(const YamlNode& node) {
    return node.key.empty() ? "this entry" : text::quote(node.key);
}

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_letter_or_digit(char c) { return is_letter(c) || (c >= '0' && c <= '9'); }

bool has_no_syntax(std::string_view text) {
    const auto harmless = [](char c) {
        return is_letter_or_digit(c) ||
               std::string_view{"_.@-() "}.find(c) != std::string_view::npos;
    };
    if (text.empty() || text.back() == ' ') return false;
    return (is_letter_or_digit(text.front()) || text::parse_integer(text)) &&
           std::all_of(text.begin(), text.end(), harmless);
}

bool reads_as_text(std::string_view text) {
    if (text.find('@') != std::string_view::npos) return true;
    return is_letter(text.front()) && !parse_flag(text) && !text::same_word(text, "null");
}

void write_scalar(std::string& out, std::string_view text, bool bare) {
    if (has_no_syntax(text) && (bare || reads_as_text(text))) {
        out += text;
    } else {
        // Each of fmt's escapes is one of YAML's.
        fmt::format_to(std::back_inserter(out), "{:?}", text);
    }
}

class Writer {
public:
    explicit Writer(std::string_view prefix) : prefix_{prefix} {}

    std::string section(const YamlNode& node) && {
        start_line(0);
        field(node, 0, 4);
        return std::move(out_);
    }

private:
    void start_line(std::size_t column) { out_.append(prefix_).append(column, ' '); }

    /// The line has been started, and has reached `column`.
    void field(const YamlNode& node, std::size_t column, std::size_t indent) {
        write_scalar(out_, node.key, true);
        out_ += ':';
        if (node.children.empty()) {
            out_ += ' ';
            return value(node, column);
        }
        out_ += '\n';
        start_line(column + indent);
        value(node, column + indent);
    }

    void value(const YamlNode& node, std::size_t column) {
        if (node.kind == Kind::scalar) {
            write_scalar(out_, node.text, node.bare);
            out_ += '\n';
        } else if (node.children.empty()) {
            out_ += node.kind == Kind::list ? "[]\n" : "{}\n";
        }
        for (const YamlNode& child : node.children) {
            if (&child != &node.children.front()) start_line(column);
            if (node.kind == Kind::list) {
                out_ += "- ";
                value(child, column + 2);
            } else {
                field(child, column, child.kind == Kind::list ? 2 : 4);
            }
        }
    }

    std::string_view prefix_;
    std::string out_;
};

}  // namespace

YamlNode YamlNode::of_text(std::string_view key, std::string_view text, unsigned line) {
    return {.line = line, .key = std::string{key}, .text = std::string{text}};
}

YamlNode YamlNode::of_value(std::string_view key, std::string_view text, unsigned line) {
    YamlNode node = of_text(key, text, line);
    node.bare = text::parse_integer(text) || parse_flag(text);
    return node;
}

YamlNode YamlNode::list(std::string_view key, std::vector<YamlNode> children) {
    return {.kind = Kind::list, .key = std::string{key}, .children = std::move(children)};
}

YamlNode YamlNode::map(std::string_view key, std::vector<YamlNode> children) {
    return {.kind = Kind::map, .key = std::string{key}, .children = std::move(children)};
}

bool YamlNode::is(std::string_view name) const noexcept { return text::same_word(key, name); }

const std::string& YamlNode::scalar() const {
    if (kind != Kind::scalar) throw BrokenFile{line, name_of(*this) + " takes a single value"};
    return text;
}

std::span<const YamlNode> YamlNode::fields() const {
    if (kind != Kind::map && !empty()) {
        throw BrokenFile{line, name_of(*this) + " must hold `key: value` lines"};
    }
    return children;
}

std::span<const YamlNode> YamlNode::entries() const {
    if (kind == Kind::list || empty()) return children;
    if (kind == Kind::map) return {this, 1};
    throw BrokenFile{line, name_of(*this) + " must hold entries that start with a dash"};
}

std::span<const YamlNode> YamlNode::values() const {
    if (kind == Kind::scalar && !empty()) return {this, 1};
    return children;
}

const YamlNode* YamlNode::find(std::string_view name) const {
    const YamlNode* found = nullptr;
    for (const YamlNode& field : fields()) {
        if (!field.is(name) || field.empty()) continue;
        if (found != nullptr) {
            throw BrokenFile{field.line, name_of(field) +
                                             " is given twice: start each entry "
                                             "with a dash"};
        }
        found = &field;
    }
    return found;
}

const YamlNode& YamlNode::require(std::string_view name) const {
    if (const YamlNode* found = find(name)) return *found;
    throw BrokenFile{line, fmt::format("{} needs a value for {:?}", name_of(*this), name)};
}

std::string write_yaml(const YamlNode& section, std::string_view line_prefix) {
    return Writer{line_prefix}.section(section);
}

}  // namespace ulnet::settings
