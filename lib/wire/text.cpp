#include "wire/text.hpp"

#include <fmt/format.h>

#include <charconv>

namespace ulnet::text {

std::string_view trim(std::string_view text) noexcept {
    const auto first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) - first + 1);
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
    constexpr std::size_t longest = 80;
    return fmt::format("{:?}{}", text.substr(0, longest), text.size() > longest ? "..." : "");
}

}  // namespace ulnet::text
