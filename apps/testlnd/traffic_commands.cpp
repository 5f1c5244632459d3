#include "common/units.hpp"
#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/output.hpp"

namespace ulnet::testlnd {
namespace {

using traffic::Workload;

/// A part of the workload: `set NAME VALUE` writes it and `show workload` reads it.
struct Knob {
    const char* name;
    const char* value;
    const char* summary;
    std::function<void(Workload&, const std::string&)> write;
    std::function<Cell(const Workload&)> read;
};

template <class Number>
Knob number(const char* name, Number Workload::*field, std::uint64_t most, const char* summary) {
    return {name, "N", summary,
            [=](Workload& workload, const std::string& text) {
                workload.*field = checked(app::parse_count(name, text, 0, most));
            },
            [=](const Workload& workload) { return static_cast<std::uint64_t>(workload.*field); }};
}

Knob time(const char* name, Tick Workload::*field, Tick least, Tick most, const char* summary) {
    const auto seconds = [](Tick time) { return std::chrono::duration<double>{time}.count(); };
    return {name, "SECONDS", summary,
            [=](Workload& workload, const std::string& text) {
                workload.*field =
                    checked(app::parse_seconds(name, text, seconds(least), seconds(most)));
            },
            [=](const Workload& workload) { return seconds(workload.*field); }};
}

Knob flag(const char* name, bool Workload::*field, const char* summary) {
    return {name, "on|off", summary,
            [=](Workload& workload, const std::string& text) { workload.*field = text == "on"; },
            [=](const Workload& workload) { return workload.*field; }};
}

void write_targets(Workload& workload, const std::string& text) {
    workload.targets = read_nids(text, traffic::max_targets);
}

Cell read_targets(const Workload& workload) {
    Words targets;
    for (const Nid target : workload.targets) targets.push_back(to_string(target));
    return targets.empty() ? Cell{} : join(targets, ",");
}

void write_sizes(Workload& workload, const std::string& text) {
    std::vector<std::uint32_t> sizes;
    for (const std::string& size : split(text, ',')) {
        sizes.push_back(checked(app::parse_size("size", size, 0, max_payload)));
    }
    if (sizes.size() > traffic::max_mixed_sizes) {
        refuse("a run mixes from 1 to {} sizes", traffic::max_mixed_sizes);
    }
    workload.sizes = std::move(sizes);
}

Cell read_sizes(const Workload& workload) {
    Words sizes;
    for (const std::uint32_t size : workload.sizes) sizes.push_back(app::format_size(size));
    return join(sizes, ",");
}

const std::vector<Knob>& knobs() {
    constexpr Tick longest = std::chrono::seconds{max_seconds};
    static const std::vector<Knob> all{
        {"targets", "NIDS...", "Where the traffic goes", write_targets, read_targets},
        {"size", "SIZES", "Bytes in a message; several are taken in turn", write_sizes, read_sizes},
        number("depth", &Workload::depth, traffic::max_depth,
               "Messages under way to each target; 0 chooses"),
        number("count", &Workload::count, traffic::max_count,
               "Messages to each target; 0 is no limit"),
        time("seconds", &Workload::duration, {}, longest, "How long a run lasts; 0 is no limit"),
        number("rate", &Workload::rate, traffic::max_rate,
               "Messages a second to each target; 0 is no limit"),
        time("warmup", &Workload::warmup, {}, longest, "Traffic sent before counting starts"),
        time("patience", &Workload::timeout, traffic::min_timeout, traffic::max_timeout,
             "How long a target may be silent"),
        flag("verify", &Workload::verify, "Check every byte that arrives"),
        flag("ack", &Workload::ack, "Ask for an ACK of each PUT, and time it"),
        flag("bidirectional", &Workload::bidirectional, "Have targets send the same back"),
        flag("force", &Workload::force, "Take over another console's selftest session"),
    };
    return all;
}

Command set_knob(const Knob& knob) {
    const Syntax syntax = fmt::format("set {} {}", knob.name, knob.value);
    return {syntax, knob.summary,
            [&knob, key = syntax.parameters().front().key()](Session& session,
                                                             const Arguments& arguments) {
                knob.write(session.generator().edit_workload(), arguments[key]);
            }};
}

Command set_mode(const traffic::Mode& mode) {
    return {fmt::format("set mode {}", mode.name), std::string{mode.summary},
            [&mode](Session& session, const Arguments&) {
                session.generator().edit_workload().mode = mode.name;
            }};
}

void set_stats_period(Session& session, const Arguments& arguments) {
    session.generator().set_period(checked(Generator::parse_period(arguments["SECONDS"])));
}

void start(Session& session, const Arguments&) { session.generator().start(); }

void stop(Session& session, const Arguments&) { session.generator().finish(); }

void wait(Session& session, const Arguments&) {
    Generator& generator = session.generator();
    session.await([&](Tick patience) { return generator.ended(patience); });
    generator.finish();
}

void show_workload(Session& session, const Arguments& arguments) {
    const Workload& workload = session.generator().workload();
    Table table{.columns = {"mode"}, .rows = {{workload.mode}}};
    for (const Knob& knob : knobs()) {
        table.columns.emplace_back(knob.name);
        table.rows.front().push_back(knob.read(workload));
    }
    print_table(table, arguments.has("json"));
}

void show_traffic(Session& session, const Arguments& arguments) {
    print_table(session.generator().sent(optional_nid(arguments)), arguments.has("json"));
}

void show_served(Session& session, const Arguments& arguments) {
    print_table(session.generator().served(), arguments.has("json"));
}

}  // namespace

CommandGroup traffic_commands() {
    CommandGroup group{"Traffic"};
    for (const traffic::Mode& mode : traffic::modes()) group.commands.push_back(set_mode(mode));
    for (const Knob& knob : knobs()) group.commands.push_back(set_knob(knob));
    group.commands.insert(
        group.commands.end(),
        {
            {"set stats-period SECONDS", "Print live rates this often; 0 is never",
             set_stats_period},
            {"start", "Start the traffic in the background", start},
            {"stop", "Stop the traffic and print its totals", stop},
            {"wait", "Let the traffic end, and print its totals", wait},
            {"show workload [json]", "What start would send", show_workload},
            {"show traffic [NID] [json]", "Each target's rates and latency, now or in the last run",
             show_traffic},
            {"show served [json]", "The traffic that this node has answered", show_served},
        });
    return group;
}

}  // namespace ulnet::testlnd
