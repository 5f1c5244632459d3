#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ulnet::testlnd {

using Words = std::vector<std::string>;

inline constexpr std::size_t max_line_bytes = std::size_t{1} << 20;

/// Splits at blanks. Single or double quotes hold a word together, and a word that starts with `#`
/// starts a comment. Refuses an open quote and control characters.
Words split_words(std::string_view line);
/// Splits at every `separator`, and keeps empty pieces.
Words split(std::string_view text, char separator);
std::string join(std::span<const std::string> words, std::string_view separator = " ");

/// "a, b or c"
std::string list_choices(std::span<const std::string> choices);
/// What the user typed, for a message: in quotes, cut short, and with odd characters made visible.
std::string quote(std::string_view text);

}  // namespace ulnet::testlnd
