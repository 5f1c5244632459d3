#include "perf/options.hpp"

#include <fmt/core.h>
#include <CLI/CLI.hpp>

#include "perf/arguments.hpp"

namespace ulnet::perf {
namespace {

constexpr const char* sweep_group =
    "Sweeps (each takes a list, such as 8,24 or the doublings 8-1M)";
constexpr const char* traffic_group = "Traffic";

std::string describe_commands() {
    std::string text = "Commands:\n";
    const auto line = [&](std::string_view name, const char* operands, std::string_view summary) {
        text += fmt::format("  {:<28}{}\n", fmt::format("{} {}", name, operands), summary);
    };
    line("serve", "", "Answer every command below, until SIGINT or SIGTERM");
    for (const traffic::Mode& mode : traffic::modes()) line(mode.name, "NID...", mode.summary);
    text += "\nUnder mpirun or srun (MODE is one of the above, and put by default):\n";
    for (const Pattern& pattern : patterns()) line(pattern.name, "[MODE]", pattern.summary);
    return text + R"(
Examples:
  ulnet-perf --ni 1@shm serve
  ulnet-perf --ni 2@shm put 1@shm --size 8-1M --json > put.json
  ulnet-perf -l 2,3 -- --ni ib0@o2ib selftest read '192.0.2.[1-8]@o2ib' --size 1M

EAL's options go first, and end with --. Exit status: 0 success, 1 a failed run, 2 bad usage.)";
}

void declare(CLI::App& app, Arguments& arguments) {
    const auto value = [&](const char* name, const char* type, Arguments::Text& text,
                           const char* group, const char* help) {
        return app.add_option(name, text, help)->type_name(type)->group(group);
    };
    const auto flag = [&](const char* name, bool traffic::Workload::*field, const char* help) {
        app.add_flag(name, arguments.flags.*field, help)->group(traffic_group);
    };
    app.add_option("COMMAND", arguments.words, "A command from the list below")->type_name("");
    CLI::Option* json = app.add_flag("--json", arguments.json, "Print one JSON object");
    app.add_flag("--csv", arguments.csv, "Print a CSV row for each link and sum")->excludes(json);
    app.add_flag("--check-config", arguments.check_config,
                 "Print the configuration as YAML and exit, without touching a device");

    CLI::Option* size = value("--size", "BYTES", arguments.size, sweep_group, "Up to 1M (8)");
    value("--depth", "N", arguments.depth, sweep_group,
          "Messages under way to each target (enough to fill the pipe; 1 for pingpong)");
    value("--conns", "N", arguments.connections, sweep_group,
          "Connections to each target (the interface's conns_per_peer)");
    value("--shards", "N", arguments.shards, sweep_group,
          "Endpoints a side, on consecutive shm NIDs or o2ib service ports (1)");
    value("--rate", "N", arguments.rate, sweep_group,
          "Offer N messages a second, timing each from when it was due (unlimited)");

    CLI::Option* count =
        value("--count", "N", arguments.count, traffic_group, "Send N messages to each target");
    value("--seconds", "S", arguments.seconds, traffic_group, "Measure for this long (2)")
        ->excludes(count);
    value("--warmup", "S", arguments.warmup, traffic_group, "Send unmeasured first (0.1)");
    value("--timeout", "S", arguments.timeout, traffic_group, "Give up on a silent target (10)");
    value("--mix", "BYTES,...", arguments.mix, traffic_group, "Take these sizes in turn")
        ->excludes(size);
    value("--offset", "BYTES", arguments.offset, traffic_group, "Misalign every payload (0)");
    flag("--verify", &traffic::Workload::verify,
         "Check every byte, and that each message arrives exactly once");
    flag("--ack", &traffic::Workload::ack, "Have each PUT acknowledged");
    flag("--bidirectional", &traffic::Workload::bidirectional, "Both sides send at once");
    flag("--cold", &traffic::Workload::cold, "Cycle through more buffers than the caches hold");
    flag("--malloc", &traffic::Workload::user_memory, "Use registered malloc memory");
    flag("--force", &traffic::Workload::force, "selftest: take over another console's session");
}

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv) {
    CLI::App app{"Measures and verifies LNet traffic.", "ulnet-perf"};
    Arguments arguments;
    declare(app, arguments);
    app.footer(describe_commands());

    Options options{.command_line = {argv, argv + argc}};
    if (const auto status = app::parse_command_line(app, argc, argv, options.node)) return *status;
    for (const CLI::Option* option : app.parse_order()) {
        if (option->get_group() != sweep_group && option->get_group() != traffic_group) continue;
        if (option->get_name() == "--shards" || option->get_name() == "--seconds") continue;
        arguments.traffic_options.push_back(option->get_name());
    }
    if (const auto valid = interpret(arguments, options); !valid) {
        app::complain(valid.error().message);
        return app::exit_usage;
    }
    return options;
}

}  // namespace ulnet::perf
