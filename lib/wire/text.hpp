#pragma once

/// \file
/// Small pieces shared by everything that reads what administrators write.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ulnet::text {

inline constexpr std::string_view blanks = " \t\r\n";

std::string_view trim(std::string_view text) noexcept;

/// Without the mark that Windows editors put before UTF-8.
std::string_view without_bom(std::string_view text) noexcept;
/// Removes the first line from `text`, and returns it without its newline.
std::string_view take_line(std::string_view& text) noexcept;

/// Only ASCII letters change.
std::string lower(std::string_view text);
/// Equal but for the case of ASCII letters.
bool same_word(std::string_view a, std::string_view b) noexcept;

/// Cuts at each of `separators` that is outside brackets and parentheses. The pieces are trimmed,
/// and may be empty.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);
/// The same, without the empty pieces.
std::vector<std::string_view> words(std::string_view text, std::string_view separators = blanks);

/// Decimal, or hexadecimal after `0x`, and nothing else.
std::optional<std::int64_t> parse_integer(std::string_view text) noexcept;

/// For a message: in quotes, with control characters escaped, and cut if it is long.
std::string quote(std::string_view text);
/// The same, but an ordinary name is left as it is.
std::string mention(std::string_view text);
/// Only ASCII letters, digits, `.`, `_` and `-`.
bool is_plain_name(std::string_view text) noexcept;

}  // namespace ulnet::text
