#include "testlnd/options.hpp"

#include <CLI/CLI.hpp>

namespace ulnet::testlnd {

std::optional<int> parse_options(int argc, char** argv, Options& options) {
    CLI::App app{"An LNet node with a shell, in the manner of testpmd and lnetctl.",
                 "ulnet-testlnd"};
    app.add_flag("-i,--interactive", options.interactive, "Take commands at a prompt");
    app.add_option("--cmdline-file", options.script,
                   "Run these commands, and stop at the first that fails")
        ->type_name("FILE");
    app.add_option("--stats-period", options.stats_period, "Print live rates this often")
        ->type_name("SECONDS");
    app.add_flag("--check-config", options.check_config,
                 "Print the configuration as it was read, and touch no device");
    app.add_flag("--reference", options.reference, "Print every command, as Markdown");
    app.footer(
        "EAL's options go first, and end with --. Piped input is run as a script. Without -i or a\n"
        "script, the node serves until SIGINT or SIGTERM.\n\n"
        "Example: ulnet-testlnd --ni 1@shm -i");
    return app::parse_command_line(app, argc, argv, options.node);
}

}  // namespace ulnet::testlnd
