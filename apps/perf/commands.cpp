#include "perf/commands.hpp"

#include <fmt/format.h>

#include "common/signals.hpp"
#include "perf/measure.hpp"
#include "perf/record.hpp"
#include "perf/report.hpp"

namespace ulnet::perf {
namespace {

std::string ready_line(Endpoints& endpoints, const Site& site) {
    std::vector<std::string> names;
    for (unsigned index = 0; index < site.endpoints.size(); ++index) {
        for (const Nid nid : endpoints[index].nids()) names.push_back(to_string(nid));
        if (site.endpoints.size() > 1 && site.endpoints[index].nid.net().type() != NetType::shm) {
            names.back() += fmt::format(" port {}", site.endpoints[index].service);
        }
    }
    return fmt::format("ready: serving on {}\n", fmt::join(names, ", "));
}

std::string summary(const Site& site, const std::vector<std::vector<traffic::Served>>& served) {
    std::string text;
    for (std::size_t index = 0; index < served.size(); ++index) {
        for (std::size_t shard = 0; shard < served[index].size(); ++shard) {
            const traffic::Served& own = served[index][shard];
            text += fmt::format("{} shard {}: {} sessions, {} messages, {} bytes, {} errors\n",
                                to_string(site.endpoints[index].nid), shard, own.sessions,
                                own.messages, own.bytes, own.errors);
        }
    }
    return text;
}

}  // namespace

int run_server(const Options& options, const Settings& settings) {
    auto endpoints = Endpoints::start(settings, options);
    if (!endpoints) return app::exit_status_for(endpoints.error());
    if (auto serving = endpoints->serve(); !serving) return app::exit_status_for(serving.error());

    const Site site = endpoints->describe();
    const bool json = options.format == Format::json;
    std::fputs(ready_line(*endpoints, site).c_str(), json ? stderr : stdout);
    std::fflush(stdout);
    if (options.serve_for != Tick{0}) app::wait_for_stop_signal(options.serve_for);
    while (options.serve_for == Tick{0} && app::wait_for_stop_signal(std::chrono::hours{1}) == 0) {
    }

    const auto served = endpoints->served();
    if (json) return print_result(to_json(options, site, served, endpoints->counters()));
    std::fputs(summary(site, served).c_str(), stderr);
    return app::exit_success;
}

int run_client(const Options& options, const Settings& settings) {
    auto endpoints = Endpoints::start(settings, options);
    if (!endpoints) return app::exit_status_for(endpoints.error());
    Report report{options, {endpoints->describe()}};
    for (const Point& point : options.points) {
        auto measurement = uninterrupted().and_then([&] { return measure(*endpoints, point); });
        if (!measurement) return report.finish(fail(measurement.error()));
        report.add(std::move(*measurement));
        if (report.failed()) break;
    }
    return report.finish(uninterrupted());
}

}  // namespace ulnet::perf
