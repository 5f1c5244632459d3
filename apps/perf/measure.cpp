#include "perf/measure.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>

#include <fmt/core.h>

#include "common/signals.hpp"
#include "common/units.hpp"

namespace ulnet::perf {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Runs = std::vector<std::unique_ptr<traffic::Run>>;

/// One line on standard error: rewritten in place on a terminal, and repeated in a log.
class Progress {
public:
    explicit Progress(const Runs& runs) : runs_{runs} {}
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() {
        if (shown_ && terminal_) std::fputs("\r\033[K", stderr);
    }

    void update() {
        if (Clock::now() < next_) return;
        next_ = Clock::now() + period_;
        traffic::Reading sum;
        for (const auto& run : runs_) sum.add(traffic::total(run->read()));
        const std::string line = fmt::format(
            "{}{:.1f} s: {} messages, {}, {}, {} errors{}", terminal_ ? "\r\033[K" : "",
            std::chrono::duration<double>{sum.elapsed}.count(), sum.messages,
            app::format_scaled(sum.messages_per_s(), "/s"),
            app::format_scaled(sum.bytes_per_s(), "B/s"), sum.errors, terminal_ ? "" : "\n");
        std::fputs(line.c_str(), stderr);
        shown_ = true;
    }

private:
    const Runs& runs_;
    const bool terminal_ = isatty(STDERR_FILENO) != 0;
    const Tick period_ = terminal_ ? 400ms : 1s;
    Clock::time_point next_ = Clock::now() + period_;
    bool shown_ = false;
};

/// The index of the interface on the target's net, or else of the primary.
std::size_t interface_towards(const Settings& settings, Nid target) {
    const auto& all = settings.interfaces;
    const auto found = std::find_if(all.begin(), all.end(),
                                    [&](const auto& each) { return each.net == target.net(); });
    return found == all.end() ? 0 : found - all.begin();
}

Result<> set_connections(Node& node, std::span<const Nid> targets, unsigned connections) {
    const std::vector<Nid> nids = node.nids();
    Settings settings = node.settings();
    bool changed = false;
    for (std::size_t i = 0; i < nids.size(); ++i) {
        Tunables& tunables = settings.interfaces[i].tunables;
        if (std::exchange(tunables.conns_per_peer, connections) == connections) continue;
        if (auto set = node.set_tunables(nids[i], tunables); !set) return set;
        changed = true;
    }
    // That fails only where there is no connection yet.
    for (const Nid target : changed ? targets : targets.first(0)) (void)node.disconnect(target);
    return {};
}

/// A client serves nothing but pings, so other traffic to one of its endpoints would time out.
Result<> check_targets(const std::vector<Nid>& own, const Point& point) {
    if (point.workload.mode == "ping") return {};
    for (unsigned index = 0; index < point.endpoints; ++index) {
        for (const Nid first : point.workload.targets) {
            const Nid target = step(first, index);
            if (std::find(own.begin(), own.end(), target) == own.end()) continue;
            return fail(
                Errc::invalid_argument,
                fmt::format("{} is this node's own NID: give the server's, and another to --ni{}",
                            to_string(target), index == 0 ? "" : "; --shards counts on from both"));
        }
    }
    return {};
}

Result<std::unique_ptr<traffic::Run>> start_run(Node& node, const Point& point, unsigned index) {
    traffic::Workload workload = point.workload;
    for (Nid& target : workload.targets) target = step(target, index);
    if (point.connections != 0) {
        auto set = set_connections(node, workload.targets, point.connections);
        if (!set) return fail(set.error());
    }
    return traffic::start(node, workload);
}

/// Setting up buffers takes a while, and runs must overlap for their sum to mean anything.
Result<Runs> start_together(Endpoints& endpoints, const Point& point) {
    std::vector<std::future<Result<std::unique_ptr<traffic::Run>>>> starts;
    for (unsigned index = 0; index < point.endpoints; ++index) {
        starts.push_back(std::async(index == 0 ? std::launch::deferred : std::launch::async,
                                    start_run, std::ref(endpoints[index]), point, index));
    }
    Runs runs;
    for (auto& start : starts) {
        auto run = start.get();
        if (!run) return fail(run.error());
        runs.push_back(std::move(*run));
    }
    return runs;
}

Result<> supervise(const Runs& runs, const Supervision& supervision) {
    Progress progress{runs};
    bool stopped = false;
    for (const auto& run : runs) {
        while (!run->wait(200ms)) {
            if (app::stop_signal() != 0 && !std::exchange(stopped, true)) {
                for (const auto& each : runs) each->stop();
            }
            if (auto fine = supervision.check ? supervision.check() : Result<>{}; !fine)
                return fine;
            if (supervision.show_progress) progress.update();
        }
    }
    return {};
}

}  // namespace

Result<Measurement> measure(Endpoints& endpoints, const Point& point,
                            const Supervision& supervision) {
    if (auto valid = check_targets(endpoints.nids(), point); !valid) return fail(valid.error());
    const Counters before = endpoints.counters();
    const auto runs = start_together(endpoints, point);
    if (!runs) return fail(runs.error());
    if (auto ended = supervise(*runs, supervision); !ended) return fail(ended.error());

    Measurement measurement{.point = point, .counters = endpoints.counters()};
    for_each_counter([](const char*, auto& now, auto then) { now -= then; }, measurement.counters,
                     before);
    measurement.point.workload.depth = traffic::effective_depth(point.workload);
    for (unsigned index = 0; index < runs->size(); ++index) {
        const std::vector<Nid> nids = endpoints[index].nids();
        const Settings settings = endpoints[index].settings();
        for (traffic::Reading& reading : (*runs)[index]->read()) {
            const std::size_t via = interface_towards(settings, reading.target);
            measurement.point.connections = settings.interfaces[via].tunables.conns_per_peer;
            measurement.links.push_back(
                {to_string(nids[via]), to_string(reading.target), index, std::move(reading)});
        }
    }
    return measurement;
}

}  // namespace ulnet::perf
