#pragma once

#include "testlnd/session.hpp"

namespace ulnet::testlnd {

/// Takes commands from the terminal on standard input, until `quit`, Ctrl-D or SIGTERM.
void interact(Session& session);

}  // namespace ulnet::testlnd
