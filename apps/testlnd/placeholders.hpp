#pragma once

/// \file
/// The upper-case words of usage lines: what each means, and what Tab offers for it.

#include "testlnd/session.hpp"
#include "testlnd/syntax.hpp"

namespace ulnet::testlnd {

struct Suggestion {
    std::string word;
    std::string help;
    bool literal = true;  ///< Otherwise it only describes what could be typed.
};

using Suggestions = std::vector<Suggestion>;

struct Placeholder {
    const char* name;
    const char* meaning;
    /// Values that would do, given the earlier arguments and the start of the word. May be null.
    Suggestions (*suggest)(Session& session, const Arguments& earlier, std::string_view typed);
};

std::span<const Placeholder> placeholders();
const Placeholder* find_placeholder(std::string_view name);

}  // namespace ulnet::testlnd
