#include "traffic/selftest_mode.hpp"

#include <condition_variable>
#include <mutex>
#include <thread>

#include <ulnet/selftest.hpp>

#include "traffic/round_trips.hpp"

namespace ulnet::traffic {
namespace {

/// About 100 MB of RPC records.
constexpr std::size_t max_rpcs_under_way = 200'000;

selftest::Workload rpcs_of(const Workload& workload) {
    using selftest::Operation;
    const Operation operation = workload.mode.ends_with("ping")   ? Operation::ping
                                : workload.mode.ends_with("read") ? Operation::read
                                                                  : Operation::write;
    return {operation, operation == Operation::ping ? 0 : workload.sizes.front(),
            workload.verify ? selftest::Check::full : selftest::Check::none};
}

/// One client carries all of a shard's RPCs, so that they share bursts and registered memory.
class Pump final : public Service {
public:
    Pump(Node& node, unsigned shard, selftest::Client client, std::uint32_t length)
        : node_{node}, shard_{shard}, client_{std::move(client)}, length_{length} {}
    Pump(const Pump&) = delete;
    Pump& operator=(const Pump&) = delete;

    ~Pump() override {
        node_.call(shard_, [this](Shard& shard) {
            if (added_) shard.remove(*this);
            client_.close();
        });
    }

    Result<> start() {
        Errc status = Errc::ok;
        node_.call(shard_, [&](Shard& shard) {
            status = client_.open(shard);
            if (status == Errc::ok) status = shard.add(*this);
        });
        added_ = status == Errc::ok;
        if (added_) return {};
        return fail(status,
                    fmt::format("shard {} cannot run selftest: {}", shard_, describe(status)));
    }

    /// Returns the index of the engine's server.
    std::uint32_t enlist(RoundTripEngine& engine) {
        engines_.push_back(&engine);
        return engines_.size() - 1;
    }

    selftest::Client& client() noexcept { return client_; }

    bool poll(Shard&) noexcept override {
        const auto ended = client_.collect();
        for (const selftest::Completion& rpc : ended) {
            RoundTripEngine& engine = *engines_[rpc.server];
            if (rpc.status == Errc::ok) {
                engine.succeeded(length_, rpc.latency);
            } else {
                engine.failed(rpc.status, rpc.corrupt ? "the data that arrived was corrupt"
                                                      : describe(rpc.status));
            }
        }
        // Stepping here lets the next requests leave in this pass.
        for (const selftest::Completion& rpc : ended) engines_[rpc.server]->step();
        return client_.submit() || !ended.empty();
    }

private:
    Node& node_;
    unsigned shard_;
    selftest::Client client_;
    std::uint32_t length_;
    std::vector<RoundTripEngine*> engines_;
    bool added_ = false;
};

class SelftestEngine final : public RoundTripEngine {
public:
    SelftestEngine(Pump& pump, const Workload& workload)
        : RoundTripEngine{workload}, client_{pump.client()}, server_{pump.enlist(*this)} {}

private:
    bool launch() noexcept override { return client_.start(server_); }
    void cancel() noexcept override { client_.cancel(); }

    selftest::Client& client_;
    std::uint32_t server_;
};

/// A thread of its own makes the session, runs the engines and ends the session, so that a slow
/// target delays neither `start` nor `stop`, and a finished run holds no node.
class SelftestRun final : public Run {
public:
    SelftestRun(Node& node, const Workload& workload) : node_{node}, workload_{workload} {
        for (const Nid target : workload.targets) readings_.push_back({.target = target});
        thread_ = std::thread{[this] { conduct(); }};
    }

    ~SelftestRun() override {
        stop();
        thread_.join();
    }

    void stop() override {
        const std::lock_guard lock{mutex_};
        stopping_ = true;
        if (engines_) engines_->stop();
    }

    bool wait(Tick limit) override {
        std::unique_lock lock{mutex_};
        return ended_signal_.wait_for(lock, limit, [this] { return ended_; });
    }

    std::vector<Reading> read() const override {
        const std::lock_guard lock{mutex_};
        std::vector<Reading> readings = readings_;
        if (!engines_) return readings;
        auto live = engines_->read();
        for (std::size_t index = 0; index < ready_.size(); ++index) {
            readings[ready_[index]] = std::move(live[index]);
        }
        return readings;
    }

private:
    std::chrono::milliseconds timeout() const {
        return std::chrono::ceil<std::chrono::milliseconds>(workload_.timeout);
    }

    void conduct() {
        for (std::size_t index = 0; index < readings_.size(); ++index) ready_.push_back(index);
        if (const auto ran = run_in_session(); !ran) {
            strike_off(std::vector<Result<>>(ready_.size(), ran));
        }
        const std::lock_guard lock{mutex_};
        ended_ = true;
        ended_signal_.notify_all();
    }

    Result<> run_in_session() {
        auto console = selftest::Console::open(
            node_, {.force = workload_.force, .timeout = timeout(), .interrupted = [this] {
                        return stopping_.load();
                    }});
        if (!console) return fail(console.error());
        strike_off(console->add_nodes(ready_targets()));
        strike_off(console->add_servers(ready_targets(), rpcs_of(workload_), workload_.depth));
        if (ready_.empty()) return {};
        if (auto started = start_engines(); !started) return started;
        while (!engines_->wait(std::chrono::seconds{1})) continue;
        return {};
    }

    Result<> start_engines() {
        const std::vector<Nid> targets = ready_targets();
        std::vector<std::vector<Nid>> servers(node_.shard_count());
        std::vector<unsigned> shards;
        for (const Nid target : targets) {
            const auto shard = node_.place(target);
            if (!shard) return fail(shard.error());
            servers[*shard].push_back(target);
            shards.push_back(*shard);
        }
        pumps_.resize(servers.size());
        const selftest::Workload rpcs = rpcs_of(workload_);
        for (unsigned shard = 0; shard < servers.size(); ++shard) {
            if (servers[shard].empty()) continue;
            auto client =
                selftest::Client::create(node_, {rpcs, servers[shard], workload_.depth, timeout()});
            if (!client) return fail(client.error());
            pumps_[shard] = std::make_unique<Pump>(node_, shard, std::move(*client), rpcs.length);
            if (auto started = pumps_[shard]->start(); !started) return started;
        }
        auto shard = shards.begin();
        auto engines =
            run_engines(node_, targets, [&](Nid target) -> Result<std::unique_ptr<Engine>> {
                if (node_.place(target).value_or(*shard) != *shard) {
                    return fail(Errc::wrong_shard,
                                fmt::format("{} is also known by another NID: name each node once",
                                            to_string(target)));
                }
                return std::make_unique<SelftestEngine>(*pumps_[*shard++], workload_);
            });
        if (!engines) return fail(engines.error());
        const std::lock_guard lock{mutex_};
        engines_ = std::move(*engines);
        if (stopping_) engines_->stop();
        return {};
    }

    std::vector<Nid> ready_targets() const {
        std::vector<Nid> targets;
        targets.reserve(ready_.size());
        for (const std::size_t index : ready_) targets.push_back(workload_.targets[index]);
        return targets;
    }

    /// `results` has one for each target that was still ready.
    void strike_off(const std::vector<Result<>>& results) {
        const std::lock_guard lock{mutex_};
        std::vector<std::size_t> still_ready;
        for (std::size_t index = 0; index < results.size(); ++index) {
            if (results[index]) {
                still_ready.push_back(ready_[index]);
                continue;
            }
            readings_[ready_[index]].errors = 1;
            readings_[ready_[index]].failure = results[index].error();
        }
        ready_ = std::move(still_ready);
    }

    Node& node_;
    const Workload workload_;
    std::atomic<bool> stopping_{false};
    std::vector<std::unique_ptr<Pump>> pumps_;

    mutable std::mutex mutex_;
    std::condition_variable ended_signal_;
    std::vector<Reading> readings_;   ///< Of the targets that have no engine.
    std::vector<std::size_t> ready_;  ///< The targets that have not failed to join.
    std::unique_ptr<Run> engines_;
    bool ended_ = false;
    std::thread thread_;
};

}  // namespace

Result<> check_selftest(const Workload& workload) {
    if (auto valid = check_round_trips(workload); !valid) return valid;
    const unsigned depth = effective_depth(workload);
    if (workload.targets.size() * depth > max_rpcs_under_way) {
        return fail(Errc::invalid_argument,
                    fmt::format("selftest keeps at most {} RPCs under way in all: lower the depth",
                                max_rpcs_under_way));
    }
    return selftest::validate(rpcs_of(workload), depth);
}

Result<std::unique_ptr<Run>> start_selftest(Node& node, const Workload& workload) {
    return std::make_unique<SelftestRun>(node, workload);
}

}  // namespace ulnet::traffic
