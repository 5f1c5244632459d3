#pragma once

/// \file
/// Who sends to whom in a cluster.

#include <span>
#include <string_view>

namespace ulnet::perf {

struct Pattern {
    std::string_view name, summary;
    /// For two different places in a group of `size` ranks.
    bool (*sends)(unsigned from, unsigned to, unsigned size);
    unsigned multiple = 1;  ///< Of which a group's size must be.
};

inline constexpr Pattern all_patterns[] = {
    // Launchers fill one host before the next, so ranks half a job apart are on different hosts.
    {"pairs", "Each rank of the first half sends to one of the second",
     [](unsigned from, unsigned to, unsigned size) { return to == from + size / 2; }, 2},
    {"incast", "Every rank sends to the first",
     [](unsigned /*from*/, unsigned to, unsigned /*size*/) { return to == 0; }},
    {"all-to-all", "Every rank sends to every other, all at once",
     [](unsigned /*from*/, unsigned /*to*/, unsigned /*size*/) { return true; }},
};

inline std::span<const Pattern> patterns() { return all_patterns; }

inline const Pattern* find_pattern(std::string_view name) {
    for (const Pattern& pattern : patterns()) {
        if (pattern.name == name) return &pattern;
    }
    return nullptr;
}

}  // namespace ulnet::perf
