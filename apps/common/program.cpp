#include "common/program.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include <ulnet/node.hpp>

namespace ulnet::app {
namespace {

void add_node_options(CLI::App& app, NodeOptions& options) {
    app.add_option("--ni", options.interfaces,
                   "An interface, such as 1@shm or ib0@o2ib,peer_credits=32. May be repeated")
        ->type_name("SPEC")
        ->allow_extra_args(false);
    app.add_option("--config", options.configs,
                   "An lnet.conf, an lnetctl export or a modprobe file. May be repeated")
        ->type_name("FILE")
        ->allow_extra_args(false);
    app.add_option("--idle", options.idle, "What a shard does when it has no work (sleep)")
        ->check(CLI::IsMember({"sleep", "poll"}));
    app.set_version_flag("--version", fmt::format("{} {}", app.get_name(), version()));
}

}  // namespace

std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv, NodeOptions& options) {
    add_node_options(app, options);
    std::vector<std::string> words{argv + std::min(argc, 1), argv + argc};
    if (const auto split = std::find(words.begin(), words.end(), "--"); split != words.end()) {
        options.eal.assign(words.begin(), split);
        words.erase(words.begin(), split + 1);
    }
    // CLI11 takes its words from the back.
    std::reverse(words.begin(), words.end());
    try {
        app.parse(words);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& error) {
        complain(
            fmt::format("{}\nTry --help. EAL's options go first, and end with --.", error.what()));
        return exit_usage;
    }
    return std::nullopt;
}

Result<Config> load_config(const NodeOptions& options) {
    const auto bad_usage = [](const Error& error) {
        return fail(Errc::invalid_argument, error.message);
    };
    Config config;
    if (!options.configs.empty()) {
        if (const auto read = config.read(options.configs); !read) return bad_usage(read.error());
    }
    for (const std::string& spec : options.interfaces) {
        if (const auto added = config.add_interface(spec); !added) return bad_usage(added.error());
    }
    if (!options.idle.empty()) {
        Settings settings = config.settings();
        settings.global.idle = options.idle == "poll" ? Idle::poll : Idle::sleep;
        config.update(std::move(settings));
    }
    if (const std::string warning = config.warning(); !warning.empty()) complain(warning);
    return config;
}

Result<Settings> load_settings(const NodeOptions& options) {
    return load_config(options).map([](const Config& config) { return config.settings(); });
}

void complain(std::string_view message) {
    std::fputs(fmt::format("{}: {}\n", program_invocation_short_name, message).c_str(), stderr);
}

int exit_status_for(const Error& error) {
    complain(error.message);
    return error.code == Errc::invalid_argument ? exit_usage : exit_failure;
}

}  // namespace ulnet::app
