#pragma once

#include <chrono>

#include <ulnet/table.hpp>

#include "traffic/traffic.hpp"

namespace ulnet::testlnd {

using Clock = std::chrono::steady_clock;

/// The longest time that a command takes as an argument.
inline constexpr int max_seconds = 1'000'000;

/// The traffic that a shell sends in the background, and the traffic that it answers.
class Generator {
public:
    explicit Generator(Node& node);

    const traffic::Workload& workload() const noexcept { return workload_; }
    /// Fails while a run is under way.
    traffic::Workload& edit_workload();

    void start();
    /// Whether a run has been started, and `finish` has not yet told how it went.
    bool active() const noexcept { return run_ != nullptr; }
    /// Waits at most `limit`, and returns whether the run has sent all that it will.
    bool ended(Tick limit = {});
    /// Stops the run, if it is active, and prints its totals. Fails if the run did.
    void finish();

    /// A row for each target of the current or last run.
    Table sent(Nid only) const;
    /// A row for each shard.
    Table served() const;

    static Result<Tick> parse_period(std::string_view seconds);
    /// 0: no reports.
    void set_period(Tick period);
    /// Once in each period, lines with the rates since the last. Otherwise empty.
    std::string report();

private:
    Node& node_;
    std::unique_ptr<traffic::Server> server_;
    traffic::Workload workload_{.warmup = Tick{0}};
    std::unique_ptr<traffic::Run> run_;
    std::vector<traffic::Reading> last_run_;
    std::string last_mode_;

    Tick period_{0};
    Clock::time_point reported_at_;
    traffic::Reading reported_sent_, reported_served_;
};

}  // namespace ulnet::testlnd
