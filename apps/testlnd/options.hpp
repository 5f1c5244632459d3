#pragma once

#include "common/program.hpp"

namespace ulnet::testlnd {

struct Options {
    app::NodeOptions node;
    bool interactive = false;
    bool check_config = false;
    bool reference = false;
    std::optional<std::string> script;
    std::string stats_period = "0";
};

/// Returns an exit status if the program is to end now.
std::optional<int> parse_options(int argc, char** argv, Options& options);

}  // namespace ulnet::testlnd
