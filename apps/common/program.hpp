#pragma once

/// \file
/// The part of the command line, and the exit statuses, that every program shares.

#include <optional>
#include <string>
#include <vector>

#include <ulnet/config.hpp>

namespace CLI {
class App;
}

namespace ulnet::app {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

struct NodeOptions {
    std::vector<std::string> eal;         ///< What came before `--`.
    std::vector<std::string> interfaces;  ///< `--ni`
    std::vector<std::string> configs;     ///< `--config`
    std::string idle;                     ///< `--idle`, or empty.
};

/// Adds the options above and `--version` to `app`, and parses. Returns an exit status if the
/// program is to end now, because the line was bad or asked only for help.
std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv, NodeOptions& options);

/// Reads the files, printing their warnings, then applies the other options. Opens no device.
Result<Config> load_config(const NodeOptions& options);
/// The same, without the parts that ulnet ignores.
Result<Settings> load_settings(const NodeOptions& options);

/// Prints `PROGRAM: message` on standard error.
void complain(std::string_view message);
/// Complains, and returns `exit_usage` for an invalid argument and `exit_failure` for the rest.
int exit_status_for(const Error& error);

}  // namespace ulnet::app
