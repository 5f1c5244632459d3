#pragma once

/// \file
/// What commands print, for people or as JSON.

#include <string>
#include <string_view>

#include <ulnet/table.hpp>

namespace ulnet::testlnd {

/// Writes to standard output at once, so that it stays in order with errors and logs.
void print(std::string_view text);

/// Aligned columns, or one line of JSON: an array with an object for each row. On a terminal that
/// is too narrow, the columns come in several blocks, each of which starts with the first.
void print_table(const Table& table, bool json);

/// The same document on one line of JSON.
std::string yaml_to_json(const std::string& yaml);

}  // namespace ulnet::testlnd
