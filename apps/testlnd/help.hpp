#pragma once

#include "testlnd/words.hpp"

namespace ulnet::testlnd {

/// The commands that start with these words, or all if there are none.
std::string help(const Words& topic);

/// Every command and placeholder, as the Markdown of the manual's reference.
std::string reference();

}  // namespace ulnet::testlnd
