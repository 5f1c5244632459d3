#include "testlnd/output.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <limits>

#include <yaml.h>
#include <nlohmann/json.hpp>

namespace ulnet::testlnd {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t gap = 2;

struct Column {
    std::vector<std::string> lines;  ///< The heading, then the cells.
    std::size_t width = 0;
    bool numeric = false;
};

Column lay_out(const Table& table, std::size_t index) {
    Column column{.lines = {table.columns[index]}, .width = table.columns[index].size()};
    for (const auto& row : table.rows) {
        const Cell& cell = row[index];
        column.width = std::max(column.width, column.lines.emplace_back(to_string(cell)).size());
        column.numeric |=
            std::holds_alternative<std::uint64_t>(cell) || std::holds_alternative<double>(cell);
    }
    return column;
}

void append_block(std::string& text, const std::vector<const Column*>& block) {
    for (std::size_t line = 0; line < block.front()->lines.size(); ++line) {
        for (const Column* column : block) {
            const std::string& cell = column->lines[line];
            const std::size_t padding = column->width - cell.size();
            const std::size_t before = column->numeric ? padding : 0;
            text.append(before, ' ').append(cell).append(padding - before + gap, ' ');
        }
        text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
    }
}

std::size_t screen_width() {
    winsize size{};
    const bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col != 0;
    return known ? size.ws_col : std::numeric_limits<std::size_t>::max();
}

std::string to_text(const Table& table) {
    std::vector<Column> columns;
    columns.reserve(table.columns.size());
    for (std::size_t i = 0; i < table.columns.size(); ++i) columns.push_back(lay_out(table, i));

    const std::size_t room = screen_width();
    std::string text;
    std::size_t next = 1;
    do {
        std::vector<const Column*> block{columns.data()};
        for (std::size_t used = columns.front().width; next < columns.size(); ++next) {
            used += gap + columns[next].width;
            if (used > room && block.size() > 1) break;
            block.push_back(&columns[next]);
        }
        if (!text.empty()) text += '\n';
        append_block(text, block);
    } while (next < columns.size());
    return text;
}

Json to_json(const Cell& cell) {
    return std::visit(
        []<class Value>(const Value& value) -> Json {
            if constexpr (std::is_same_v<Value, std::monostate>) {
                return nullptr;
            } else {
                return value;
            }
        },
        cell);
}

Json to_json(const Table& table) {
    Json rows = Json::array();
    for (const auto& row : table.rows) {
        Json& object = rows.emplace_back(Json::object());
        for (std::size_t i = 0; i < row.size(); ++i) object[table.columns[i]] = to_json(row[i]);
    }
    return rows;
}

/// YAML that Config has written, and that is therefore valid.
class Document {
public:
    explicit Document(const std::string& yaml) {
        yaml_parser_t parser;
        yaml_parser_initialize(&parser);
        yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(yaml.data()),
                                     yaml.size());
        yaml_parser_load(&parser, &document_);
        yaml_parser_delete(&parser);
    }
    Document(const Document&) = delete;
    Document& operator=(const Document&) = delete;
    ~Document() { yaml_document_delete(&document_); }

    /// Node 1 is the root.
    Json to_json(int index = 1) {
        const yaml_node_t* node = yaml_document_get_node(&document_, index);
        if (node == nullptr) return nullptr;
        if (node->type == YAML_SCALAR_NODE) return scalar_to_json(*node);
        if (node->type == YAML_SEQUENCE_NODE) {
            Json list = Json::array();
            const auto& items = node->data.sequence.items;
            for (const int item : std::span{items.start, items.top}) list.push_back(to_json(item));
            return list;
        }
        Json map = Json::object();
        const auto& pairs = node->data.mapping.pairs;
        for (const yaml_node_pair_t& pair : std::span{pairs.start, pairs.top}) {
            map[text_of(*yaml_document_get_node(&document_, pair.key))] = to_json(pair.value);
        }
        return map;
    }

private:
    static std::string text_of(const yaml_node_t& node) {
        return {reinterpret_cast<const char*>(node.data.scalar.value), node.data.scalar.length};
    }

    static Json scalar_to_json(const yaml_node_t& node) {
        const std::string text = text_of(node);
        if (node.data.scalar.style != YAML_PLAIN_SCALAR_STYLE) return text;
        if (text == "True" || text == "False") return text == "True";
        std::int64_t number = 0;
        std::from_chars(text.data(), text.data() + text.size(), number);
        return std::to_string(number) == text ? Json(number) : Json(text);
    }

    yaml_document_t document_{};
};

std::string to_line(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

void print(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
}

void print_table(const Table& table, bool json) {
    print(json ? to_line(to_json(table)) : table.rows.empty() ? "(none)\n" : to_text(table));
}

std::string yaml_to_json(const std::string& yaml) { return to_line(Document{yaml}.to_json()); }

}  // namespace ulnet::testlnd
