#include "common/signals.hpp"
#include "common/units.hpp"
#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/help.hpp"
#include "testlnd/output.hpp"

namespace ulnet::testlnd {
namespace {

void print_help(Session&, const Arguments& arguments) { print(help(arguments.all("WORD"))); }

void sleep(Session& session, const Arguments& arguments) {
    session.await([](Tick patience) { return app::wait_for_stop_signal(patience) != 0; },
                  checked(app::parse_seconds("the time", arguments["SECONDS"], 0, max_seconds)));
}

void quit(Session& session, const Arguments&) { session.quit(); }

}  // namespace

CommandGroup shell_commands() {
    return {"The shell",
            {
                {"help [WORD...]", "List commands, or explain some", print_help},
                {"sleep SECONDS", "Pause, while the node and its traffic carry on", sleep},
                {"quit", "Stop the traffic and the node", quit, {"exit"}},
            }};
}

}  // namespace ulnet::testlnd
