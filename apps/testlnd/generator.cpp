#include "testlnd/generator.hpp"

#include <cmath>

#include "common/units.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/output.hpp"

namespace ulnet::testlnd {
namespace {

using traffic::Reading;

std::string describe_rates(const Reading& reading) {
    std::string text = fmt::format("{}, {}", app::format_scaled(reading.messages_per_s(), "msg/s"),
                                   app::format_scaled(reading.bytes_per_s(), "B/s"));
    if (const traffic::Histogram& latency = reading.latency; !latency.empty()) {
        const auto at = [&](double share) { return app::format_time(latency.percentile(share)); };
        text += fmt::format(", p50 {}, p99 {}, p99.9 {}", at(0.5), at(0.99), at(0.999));
    }
    return reading.errors == 0 ? text : fmt::format("{}, {} errors", text, reading.errors);
}

/// Returns what has been added since `reported`, and moves that on.
Reading advance(Reading& reported, Reading now) {
    // A run's final counts are the receivers', and may be a little below the last live ones.
    const auto growth = [&](std::uint64_t Reading::*count) {
        return now.*count - std::min(now.*count, reported.*count);
    };
    Reading added{.messages = growth(&Reading::messages),
                  .bytes = growth(&Reading::bytes),
                  .errors = growth(&Reading::errors),
                  .elapsed = now.elapsed - reported.elapsed,
                  .latency = now.latency.since(reported.latency)};
    reported = std::move(now);
    return added;
}

Reading total_served(const traffic::Server& server) {
    Reading sum{.elapsed = Clock::now().time_since_epoch()};
    for (const traffic::Served& shard : server.read()) {
        sum.messages += shard.messages;
        sum.bytes += shard.bytes;
        sum.errors += shard.errors;
    }
    return sum;
}

std::vector<Cell> row_of(const Reading& reading) {
    const auto whole = [](double rate) { return static_cast<std::uint64_t>(std::llround(rate)); };
    const auto latency = [&](std::uint64_t ns) { return reading.latency.empty() ? Cell{} : ns; };
    return {to_string(reading.target),
            std::uint64_t{reading.shard},
            reading.messages,
            reading.bytes,
            reading.errors,
            std::chrono::duration<double>{reading.elapsed}.count(),
            whole(reading.messages_per_s()),
            whole(reading.bytes_per_s()),
            latency(reading.latency.percentile(0.5)),
            latency(reading.latency.percentile(0.99)),
            latency(reading.latency.percentile(0.999)),
            latency(reading.latency.max),
            reading.failure ? Cell{std::string{name(reading.failure->code)}} : Cell{}};
}

}  // namespace

Generator::Generator(Node& node) : node_{node}, server_{checked(traffic::Server::start(node))} {}

traffic::Workload& Generator::edit_workload() {
    if (active()) give_up(Errc::already_exists, "traffic has been started: stop it first");
    return workload_;
}

void Generator::start() {
    if (edit_workload().targets.empty()) {
        give_up(Errc::not_found, "there is nowhere to send: set targets first");
    }
    run_ = checked(traffic::start(node_, workload_));
    reported_sent_ = {};
    set_period(period_);
}

bool Generator::ended(Tick limit) { return !active() || run_->wait(limit); }

void Generator::finish() {
    if (active()) {
        run_->stop();
        while (!run_->wait(std::chrono::seconds{1})) continue;
        last_run_ = std::exchange(run_, nullptr)->read();
        last_mode_ = workload_.mode;
    }
    if (last_run_.empty()) give_up(Errc::not_found, "no traffic has been started");
    const Reading sum = traffic::total(last_run_);
    print(fmt::format("{}: {} messages in {}\n  {}\n", last_mode_, sum.messages,
                      app::format_time(sum.elapsed.count()), describe_rates(sum)));
    if (sum.failure) give_up(Errc::remote_error, "{}", sum.failure->message);
    if (sum.errors != 0) give_up(Errc::remote_error, "the traffic had {} errors", sum.errors);
}

Table Generator::sent(Nid only) const {
    Table table{.columns = {"target", "shard", "messages", "bytes", "errors", "seconds",
                            "messages_per_s", "bytes_per_s", "p50_ns", "p99_ns", "p999_ns",
                            "max_ns", "failure"}};
    for (const Reading& reading : active() ? run_->read() : last_run_) {
        if (only == any_nid || only == reading.target) table.rows.push_back(row_of(reading));
    }
    return table;
}

Table Generator::served() const {
    Table table{.columns = {"shard", "sessions", "open_sessions", "messages", "bytes", "errors"}};
    for (const traffic::Served& shard : server_->read()) {
        table.rows.push_back({std::uint64_t{table.rows.size()}, shard.sessions, shard.open_sessions,
                              shard.messages, shard.bytes, shard.errors});
    }
    return table;
}

Result<Tick> Generator::parse_period(std::string_view seconds) {
    return seconds == "0" ? Tick{0} : app::parse_seconds("stats-period", seconds, 0.1, max_seconds);
}

void Generator::set_period(Tick period) {
    period_ = period;
    reported_at_ = Clock::now();
    reported_served_ = total_served(*server_);
}

std::string Generator::report() {
    if (period_ == Tick{0} || Clock::now() - reported_at_ < period_) return {};
    // Reports keep to their beat, however late this one is.
    reported_at_ += (Clock::now() - reported_at_) / period_ * period_;
    std::string text;
    if (!ended()) {
        const Reading added = advance(reported_sent_, traffic::total(run_->read()));
        text += fmt::format("{}: {}\n", workload_.mode, describe_rates(added));
    }
    if (const Reading added = advance(reported_served_, total_served(*server_)); added.messages) {
        text += fmt::format("served: {}\n", describe_rates(added));
    }
    return text;
}

}  // namespace ulnet::testlnd
