#include <ulnet/config.hpp>

#include "common/signals.hpp"
#include "perf/commands.hpp"
#include "perf/report.hpp"

int main(int argc, char** argv) {
    using namespace ulnet;

    const auto parsed = perf::parse_options(argc, argv);
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    const auto& options = std::get<perf::Options>(parsed);

    const auto config = app::load_config(options.node);
    if (!config) return app::exit_status_for(config.error());
    if (options.task == perf::Task::check_config) return perf::print_result(config->to_yaml());
    const Settings& settings = config->settings();
    if (settings.interfaces.empty()) {
        app::complain(
            options.node.configs.empty()
                ? "name an interface, such as --ni 1@shm or --ni ib0@o2ib, or give --config"
                : "the configuration has no o2ib or shm interface: add one, such as --ni ib0@o2ib");
        return app::exit_usage;
    }

    app::catch_stop_signals();
    if (options.task == perf::Task::serve) return perf::run_server(options, settings);
    if (options.task == perf::Task::cluster) return perf::run_cluster(options, settings);
    return perf::run_client(options, settings);
}
