#pragma once

/// \file
/// A Status as named tables, so that every way of showing it has the same rows and columns.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <ulnet/status.hpp>

namespace ulnet {

/// `std::monostate` is a value that is unknown or does not apply.
using Cell = std::variant<std::monostate, bool, std::uint64_t, double, std::string>;

struct Table {
    /// Lower-case words joined by underscores. Some depend on the node: `nis` ends with the
    /// devices' own counters, and `stats` with a column for each shard.
    std::vector<std::string> columns;
    std::vector<std::vector<Cell>> rows;  ///< Each has a cell for every column.
};

struct TableKind {
    const char* name;  ///< Such as "conns".
    const char* help;  ///< One line.
    /// With a NID, only the rows that name it. Tables that name no NID keep all their rows.
    Table (*make)(const Status& status, Nid only);
};

/// nis, peers, conns, credits, queues, routes, stats, pools and lcores.
ULNET_API std::span<const TableKind> table_kinds() noexcept;
/// Null if there is no such table.
ULNET_API const TableKind* find_table_kind(std::string_view name) noexcept;

/// For people: "-", "yes", "no", a whole number, one with three decimals, or the text itself.
ULNET_API std::string to_string(const Cell& cell);

}  // namespace ulnet
