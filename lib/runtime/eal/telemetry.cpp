#include "runtime/eal/telemetry.hpp"

#include <fmt/core.h>
#include <rte_telemetry.h>
#include <rte_version.h>

#include <algorithm>
#include <charconv>
#include <mutex>
#include <sstream>

#include <ulnet/table.hpp>

namespace ulnet::runtime {
namespace {

constexpr std::string_view command_prefix = "/ulnet/";
/// Telemetry silently drops whatever does not fit in 16 KiB.
constexpr std::size_t reply_room = 15000;

struct ServedNodes {
    std::mutex mutex;
    std::vector<const std::function<Status()>*> nodes;
};

/// Never destroyed, because telemetry's threads outlive static objects.
ServedNodes& served_nodes() {
    static auto* const served = new ServedNodes;
    return *served;
}

void add_number(rte_tel_data* dictionary, const char* key, std::uint64_t number) {
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
    rte_tel_data_add_dict_uint(dictionary, key, number);
#else
    rte_tel_data_add_dict_u64(dictionary, key, number);
#endif
}

/// Telemetry has only whole numbers and text. An unknown value is left out.
void add_cell(rte_tel_data* row, const std::string& column, const Cell& cell) {
    if (const auto* number = std::get_if<std::uint64_t>(&cell)) {
        add_number(row, column.c_str(), *number);
    } else if (const auto* flag = std::get_if<bool>(&cell)) {
        add_number(row, column.c_str(), *flag ? 1 : 0);
    } else if (!std::holds_alternative<std::monostate>(cell)) {
        rte_tel_data_add_dict_string(row, column.c_str(), to_string(cell).c_str());
    }
}

/// Its parent frees it.
rte_tel_data* add_dictionary(rte_tel_data* parent, const std::string& key) {
    rte_tel_data* child = rte_tel_data_alloc();
    if (child == nullptr) return nullptr;
    rte_tel_data_start_dict(child);
    rte_tel_data_add_dict_container(parent, key.c_str(), child, 0);
    return child;
}

/// At least the row's length in JSON.
std::size_t json_length(const Table& table, std::size_t row) {
    std::size_t length = 16;
    for (std::size_t column = 0; column < table.columns.size(); ++column) {
        length += table.columns[column].size() + 2 * to_string(table.rows[row][column]).size() + 6;
    }
    return length;
}

void add_page(rte_tel_data* reply, const Table& table, std::size_t first) {
    add_number(reply, "total", table.rows.size());
    rte_tel_data* rows = add_dictionary(reply, "rows");
    std::size_t index = first;
    for (std::size_t used = 0; rows != nullptr && index < table.rows.size(); ++index) {
        used += json_length(table, index);
        if (index > first && (used > reply_room || index - first == RTE_TEL_MAX_DICT_ENTRIES))
            break;
        rte_tel_data* row = add_dictionary(rows, std::to_string(index));
        if (row == nullptr) break;
        for (std::size_t column = 0; column < table.columns.size(); ++column) {
            add_cell(row, table.columns[column], table.rows[index][column]);
        }
    }
    if (index < table.rows.size()) add_number(reply, "next", index);
}

struct Query {
    Nid only = any_nid;
    std::size_t from = 0, node = 0;
};

bool read_number(std::string_view word, std::string_view key, std::size_t& number) {
    if (!word.starts_with(key)) return false;
    const char* end = word.data() + word.size();
    const auto result = std::from_chars(word.data() + key.size(), end, number);
    return result.ec == std::errc{} && result.ptr == end;
}

Result<Query> parse_query(const char* parameters) {
    Query query;
    std::istringstream words{parameters != nullptr ? parameters : ""};
    for (std::string word; std::getline(words, word, ',');) {
        if (read_number(word, "from=", query.from) || read_number(word, "node=", query.node))
            continue;
        const auto nid = parse_nid(word);
        if (!nid)
            return fail(Errc::invalid_argument,
                        "the parameters are a NID, from=ROW and node=INDEX");
        query.only = *nid;
    }
    return query;
}

Result<> answer_table(const TableKind& kind, const char* parameters, rte_tel_data* reply) {
    const auto query = parse_query(parameters);
    if (!query) return fail(query.error());
    ServedNodes& served = served_nodes();
    const std::lock_guard guard{served.mutex};
    if (query->node >= served.nodes.size()) {
        return fail(Errc::not_found, "there is no such node; /ulnet/nodes lists them");
    }
    add_page(reply, kind.make((*served.nodes[query->node])(), query->only), query->from);
    return {};
}

int on_table_command(const char* command, const char* parameters, rte_tel_data* reply) {
    rte_tel_data_start_dict(reply);
    const TableKind* kind = find_table_kind(command + command_prefix.size());
    if (const auto answered = answer_table(*kind, parameters, reply); !answered) {
        rte_tel_data_add_dict_string(reply, "error", answered.error().message.c_str());
    }
    return 0;
}

int on_nodes_command(const char* /*command*/, const char* /*parameters*/, rte_tel_data* reply) {
    rte_tel_data_start_array(reply, RTE_TEL_STRING_VAL);
    const std::lock_guard guard{served_nodes().mutex};
    for (const auto* status : served_nodes().nodes) {
        const auto interfaces = (*status)().interfaces;
        rte_tel_data_add_array_string(
            reply, interfaces.empty() ? "" : to_string(interfaces.front().nid).c_str());
    }
    return 0;
}

void register_commands() {
    for (const TableKind& kind : table_kinds()) {
        rte_telemetry_register_cmd(
            fmt::format("{}{}", command_prefix, kind.name).c_str(), on_table_command,
            fmt::format("{}. Parameters, all optional: NID,from=ROW,node=INDEX", kind.help)
                .c_str());
    }
    rte_telemetry_register_cmd(fmt::format("{}nodes", command_prefix).c_str(), on_nodes_command,
                               "The first NID of each node in this process. Takes no parameters");
}

}  // namespace

Telemetry::Telemetry(std::function<Status()> status) : status_{std::move(status)} {
    static std::once_flag once;
    std::call_once(once, register_commands);
    const std::lock_guard guard{served_nodes().mutex};
    served_nodes().nodes.push_back(&status_);
}

Telemetry::~Telemetry() {
    const std::lock_guard guard{served_nodes().mutex};
    std::erase(served_nodes().nodes, &status_);
}

}  // namespace ulnet::runtime
