#include "common/units.hpp"
#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"

namespace ulnet::testlnd {
namespace {

Fault fault_of(Fault::Kind kind, const Arguments& arguments) {
    Fault fault{.kind = kind, .peer = optional_nid(arguments)};
    if (arguments.has("--count")) {
        fault.count = checked(app::parse_count("--count", arguments["--count"], 1, 1'000'000));
    }
    return fault;
}

template <Fault::Kind Kind>
void inject(Session& session, const Arguments& arguments) {
    checked(session.node().inject(fault_of(Kind, arguments)));
}

void reject_connects(Session& session, const Arguments& arguments) {
    static const std::map<std::string, RejectAs> reasons{{"race", RejectAs::race},
                                                         {"stale", RejectAs::stale},
                                                         {"no_resources", RejectAs::no_resources},
                                                         {"fatal", RejectAs::fatal}};
    Fault fault = fault_of(Fault::Kind::reject_connects, arguments);
    if (arguments.has("--as")) fault.reject_as = reasons.at(arguments["--as"]);
    checked(session.node().inject(fault));
}

void delay_connects(Session& session, const Arguments& arguments) {
    Fault fault = fault_of(Fault::Kind::delay_connects, arguments);
    fault.delay = std::chrono::ceil<std::chrono::milliseconds>(
        checked(app::parse_seconds("the delay", arguments["SECONDS"], 0.001, 3600)));
    checked(session.node().inject(fault));
}

void starve_pool(Session& session, const Arguments& arguments) {
    checked(session.node().inject({.kind = Fault::Kind::starve_pool, .pool = arguments["POOL"]}));
}

void clear_faults(Session& session, const Arguments&) { session.node().clear_faults(); }

void trace(Session& session, const Arguments& arguments) {
    for (const Nid peer : arguments.has("NIDS") ? read_nids(arguments["NIDS"], traffic::max_targets)
                                                : std::vector{any_nid}) {
        checked(session.node().trace(peer, arguments["on|off"] == "on"));
    }
}

}  // namespace

CommandGroup lab_commands() {
    return {
        "Tracing and faults",
        {
            {"trace on|off [NIDS...]", "Print messages and connection events", trace},
            {"fault drop [NID] [--count N]", "Break connections, once",
             inject<Fault::Kind::drop_connection>},
            {"fault reject [NID] [--count N] [--as race|stale|no_resources|fatal]",
             "Refuse requests to connect", reject_connects},
            {"fault delay SECONDS [NID] [--count N]", "Hold attempts to connect, either way",
             delay_connects},
            {"fault withhold [NID]", "Return no credits", inject<Fault::Kind::withhold_credits>},
            {"fault starve POOL", "Make a pool seem empty", starve_pool},
            {"fault clear", "End every fault", clear_faults, {"clear faults"}},
        }};
}

}  // namespace ulnet::testlnd
