#include "wire/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace ulnet::text {
namespace {

constexpr std::size_t longest_quoted = 80;

char lower_case(char c) noexcept {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

}  // namespace

std::string_view trim(std::string_view text) noexcept {
    const auto first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string_view without_bom(std::string_view text) noexcept {
    constexpr std::string_view bom = "\xef\xbb\xbf";
    return text.substr(text.starts_with(bom) ? bom.size() : 0);
}

std::string_view take_line(std::string_view& text) noexcept {
    const auto line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    return line;
}

std::string lower(std::string_view text) {
    std::string lowered{text};
    for (char& c : lowered) c = lower_case(c);
    return lowered;
}

bool same_word(std::string_view a, std::string_view b) noexcept {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                      [](char x, char y) { return lower_case(x) == lower_case(y); });
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
    std::vector<std::string_view> pieces;
    std::size_t start = 0, depth = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char c = text[at];
        if (c == '[' || c == '(') {
            ++depth;
        } else if ((c == ']' || c == ')') && depth > 0) {
            --depth;
        } else if (depth == 0 && separators.find(c) != std::string_view::npos) {
            pieces.push_back(trim(text.substr(start, at - start)));
            start = at + 1;
        }
    }
    pieces.push_back(trim(text.substr(start)));
    return pieces;
}

std::vector<std::string_view> words(std::string_view text, std::string_view separators) {
    auto pieces = split(text, separators);
    std::erase(pieces, std::string_view{});
    return pieces;
}

std::optional<std::int64_t> parse_integer(std::string_view text) noexcept {
    const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    if (hexadecimal) text.remove_prefix(2);
    if (text.empty() || (hexadecimal && text.starts_with('-'))) return std::nullopt;
    std::int64_t value = 0;
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, value, hexadecimal ? 16 : 10);
    if (error != std::errc{} || end != last) return std::nullopt;
    return value;
}

std::string quote(std::string_view text) {
    return fmt::format("{:?}{}", text.substr(0, longest_quoted),
                       text.size() > longest_quoted ? "..." : "");
}

std::string mention(std::string_view text) {
    const bool ordinary = !text.empty() && text.size() <= longest_quoted && is_plain_name(text);
    return ordinary ? std::string{text} : quote(text);
}

bool is_plain_name(std::string_view text) noexcept {
    return std::all_of(text.begin(), text.end(), [](char c) {
        const char letter = lower_case(c);
        return (letter >= 'a' && letter <= 'z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
               c == '.';
    });
}

}  // namespace ulnet::text
