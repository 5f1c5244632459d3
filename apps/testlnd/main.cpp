#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "common/signals.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/help.hpp"
#include "testlnd/options.hpp"
#include "testlnd/output.hpp"
#include "testlnd/prompt.hpp"
#include "testlnd/script.hpp"

namespace ulnet::testlnd {
namespace {

/// A terminal or /dev/null is not.
bool input_is_piped() {
    struct stat input {};
    return fstat(STDIN_FILENO, &input) == 0 && !S_ISCHR(input.st_mode);
}

/// Where commands come from, in order. With nowhere, the node only serves.
struct Sources {
    std::vector<Script> scripts;
    bool prompt = false;

    explicit Sources(const Options& options)
        : prompt{options.interactive && isatty(STDIN_FILENO) != 0} {
        if (options.script) scripts.push_back(checked(Script::open(*options.script)));
        if (options.interactive ? !prompt : !options.script && input_is_piped()) {
            scripts.push_back(Script::standard_input());
        }
    }

    bool empty() const noexcept { return scripts.empty() && !prompt; }
};

void announce(const Node& node, std::FILE* stream) {
    Words nids;
    for (const Nid nid : node.nids()) nids.push_back(to_string(nid));
    std::fprintf(stream, "ready: %s\n", nids.empty() ? "no interfaces" : join(nids).c_str());
    std::fflush(stream);
}

void serve(Session& session) {
    while (app::wait_for_stop_signal(Session::patience) == 0) print(session.generator().report());
}

void run_node(const Options& options, const Config& config) {
    const Tick period = checked(Generator::parse_period(options.stats_period));
    Sources sources{options};
    if (sources.empty() && config.settings().interfaces.empty()) {
        refuse("there is no interface to serve: give --ni or --config, or -i for a prompt");
    }
    app::catch_stop_signals();
    Node node = checked(Node::start(config.settings(), {.eal = options.node.eal}));
    Session session{node, config};
    session.generator().set_period(period);
    // A script's standard output holds only what its commands print.
    announce(node, sources.scripts.empty() || sources.prompt ? stdout : stderr);

    for (Script& script : sources.scripts) checked(script.run(session));
    if (sources.prompt && !session.quitting()) {
        print("Type help, or press Tab or ? at any point. Ctrl-D quits.\n");
        interact(session);
    }
    if (sources.empty()) serve(session);
    if (session.generator().active()) session.generator().finish();
}

void run(const Options& options) {
    if (options.reference) return print(reference());
    const Config config = checked(app::load_config(options.node));
    if (options.check_config) return print(config.to_yaml());
    run_node(options, config);
}

}  // namespace
}  // namespace ulnet::testlnd

int main(int argc, char** argv) {
    using namespace ulnet;
    testlnd::Options options;
    if (const auto status = testlnd::parse_options(argc, argv, options)) return *status;
    try {
        testlnd::run(options);
    } catch (const testlnd::Failure& failure) {
        return app::exit_status_for(failure.error);
    }
    if (std::ferror(stdout) != 0) {
        return app::exit_status_for({Errc::system_error, "cannot write to standard output"});
    }
    return app::exit_success;
}
