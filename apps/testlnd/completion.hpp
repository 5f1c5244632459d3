#pragma once

#include "testlnd/session.hpp"
#include "testlnd/words.hpp"

namespace ulnet::testlnd {

/// What can follow the start of a line.
struct Completion {
    std::string certain;  ///< The characters that every possibility goes on with.
    Words listing;        ///< A line for each possibility.
};

Completion complete(Session& session, std::string_view line);

}  // namespace ulnet::testlnd
