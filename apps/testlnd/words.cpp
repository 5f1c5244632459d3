#include "testlnd/words.hpp"

#include <algorithm>

#include "testlnd/failure.hpp"

namespace ulnet::testlnd {
namespace {

bool is_blank(char c) { return c == ' ' || c == '\t'; }

bool is_control(char c) {
    return (static_cast<unsigned char>(c) < ' ' && !is_blank(c)) || c == 0x7f;
}

/// Removes one word from the front of `rest`.
std::string take_word(std::string_view& rest) {
    std::string word;
    while (!rest.empty() && !is_blank(rest.front())) {
        const char first = rest.front();
        rest.remove_prefix(1);
        if (first != '"' && first != '\'') {
            word += first;
            continue;
        }
        const std::size_t closing = rest.find(first);
        if (closing == std::string_view::npos) refuse("a {} quote is not closed", first);
        word += rest.substr(0, closing);
        rest.remove_prefix(closing + 1);
    }
    return word;
}

}  // namespace

Words split_words(std::string_view line) {
    if (line.size() > max_line_bytes) refuse("a line holds at most {} bytes", max_line_bytes);
    while (line.ends_with('\r')) line.remove_suffix(1);
    if (line.find('\r') != std::string_view::npos) {
        refuse("a carriage return is inside the line: lines end with LF or CR LF");
    }
    if (std::any_of(line.begin(), line.end(), is_control)) {
        refuse("the line holds control characters: commands are plain text, in ASCII or UTF-8");
    }
    Words words;
    while (!line.empty() && line.front() != '#') {
        if (is_blank(line.front())) {
            line.remove_prefix(1);
        } else {
            words.push_back(take_word(line));
        }
    }
    return words;
}

Words split(std::string_view text, char separator) {
    Words pieces{""};
    for (const char c : text) {
        if (c == separator) {
            pieces.emplace_back();
        } else {
            pieces.back() += c;
        }
    }
    return pieces;
}

std::string join(std::span<const std::string> words, std::string_view separator) {
    std::string text;
    for (const std::string& word : words) {
        if (&word != words.data()) text += separator;
        text += word;
    }
    return text;
}

std::string list_choices(std::span<const std::string> choices) {
    if (choices.size() < 2) return join(choices);
    return join(choices.first(choices.size() - 1), ", ") + " or " + choices.back();
}

std::string quote(std::string_view text) {
    constexpr std::size_t most = 64;
    std::string shown;
    for (const char c : text.substr(0, most)) {
        const auto byte = static_cast<unsigned char>(c);
        shown += byte < ' ' || byte > '~' ? fmt::format("\\x{:02x}", byte) : std::string{c};
    }
    return fmt::format("'{}{}'", shown, text.size() > most ? "..." : "");
}

}  // namespace ulnet::testlnd
