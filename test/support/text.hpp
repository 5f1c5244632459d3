#pragma once

#include <gtest/gtest.h>

#include <string_view>

namespace ulnet::test {

/// Spares a test gmock, which takes long to compile.
inline testing::AssertionResult contains(std::string_view text, std::string_view part) {
    const bool found = text.find(part) != std::string_view::npos;
    return testing::AssertionResult{found} << '"' << part << (found ? "\" is" : "\" is not")
                                           << " in:\n"
                                           << text;
}

}  // namespace ulnet::test
