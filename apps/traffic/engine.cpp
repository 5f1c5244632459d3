#include "traffic/engine.hpp"

#include "common/doorbell.hpp"

namespace ulnet::traffic {

Reading Meter::read(Nid target, unsigned shard) const {
    Reading reading{.target = target,
                    .shard = shard,
                    .messages = messages.get(),
                    .bytes = bytes.get(),
                    .errors = errors.get(),
                    .elapsed = Tick{elapsed_ns.get()},
                    .latency = latency.read()};
    if (const std::uint64_t remote = remote_shard_.get()) reading.remote_shard = remote - 1;
    if (failed()) {
        reading.errors = std::max<std::uint64_t>(reading.errors, 1);
        reading.failure = Error{failure(), fmt::format("{}: {}", to_string(target), cause())};
    }
    return reading;
}

namespace {

/// Steps a run's engines on one shard, and leaves the shard when they are done.
class EngineGroup final : public Service {
public:
    explicit EngineGroup(app::Doorbell& finished_bell) : finished_bell_{finished_bell} {}

    void add(Engine& engine) { active_.push_back(&engine); }
    bool empty() const noexcept { return active_.empty(); }
    bool running() const noexcept { return running_; }

    Errc begin(Shard& shard) noexcept {
        auto queue = shard.open();
        if (!queue) return queue.error();
        if (const Errc refusal = shard.add(*this); refusal != Errc::ok) return refusal;
        lane_ = {&shard, std::move(*queue)};
        running_ = true;
        for (Engine* engine : active_) engine->begin(lane_);
        return Errc::ok;
    }

    void stop() noexcept {
        for (Engine* engine : active_) engine->stop();
    }

    bool poll(Shard& shard) noexcept override {
        bool busy = lane_.dispatch();
        bool wanted = false;
        for (std::size_t i = 0; i < active_.size();) {
            Engine& engine = *active_[i];
            busy |= engine.step();
            if (engine.done()) {
                active_[i] = active_.back();
                active_.pop_back();
            } else {
                wanted |= !engine.meter.failed();
                ++i;
            }
        }
        // The engine that goes first has first call on the shard's operations.
        if (active_.size() > 1) std::rotate(active_.begin(), active_.begin() + 1, active_.end());
        if (!wanted) wind_up(shard);
        return busy;
    }

private:
    void wind_up(Shard& shard) noexcept {
        if (!std::exchange(cancelled_, true)) lane_.queue.cancel();
        if (!active_.empty()) return;
        lane_.queue.close();
        shard.remove(*this);
        running_ = false;
        finished_bell_.ring();
    }

    Lane lane_;
    std::vector<Engine*> active_;
    bool cancelled_ = false;
    std::atomic<bool> running_{false};
    app::Doorbell& finished_bell_;
};

class EngineRun final : public Run {
public:
    explicit EngineRun(Node& node) : node_{node} {
        for (unsigned shard = 0; shard < node.shard_count(); ++shard) {
            groups_.push_back(std::make_unique<EngineGroup>(finished_bell_));
        }
    }

    ~EngineRun() override {
        stop();
        while (!wait(std::chrono::seconds{1})) continue;
        for (unsigned shard = 0; shard < groups_.size(); ++shard) await_last_pass(node_, shard);
    }

    Result<> add(Nid target, const EngineFactory& make) {
        const auto shard = node_.place(target);
        if (!shard) return fail(shard.error());
        auto engine = make(target);
        if (!engine) return fail(engine.error());
        groups_[*shard]->add(**engine);
        members_.push_back({target, *shard, std::move(*engine)});
        return {};
    }

    Result<> begin() {
        for (unsigned index = 0; index < groups_.size(); ++index) {
            EngineGroup& group = *groups_[index];
            if (group.empty()) continue;
            Errc refusal = Errc::ok;
            node_.call(index, [&](Shard& shard) { refusal = group.begin(shard); });
            if (refusal != Errc::ok) {
                return fail(refusal, fmt::format("shard {} cannot take more traffic: {}", index,
                                                 describe(refusal)));
            }
        }
        return {};
    }

    void stop() override {
        for (unsigned index = 0; index < groups_.size(); ++index) {
            EngineGroup& group = *groups_[index];
            if (group.running()) node_.call(index, [&](Shard&) { group.stop(); });
        }
    }

    bool wait(Tick limit) override {
        while (running() && finished_bell_.wait(limit)) continue;
        return !running();
    }

    std::vector<Reading> read() const override {
        std::vector<Reading> readings;
        readings.reserve(members_.size());
        for (const Member& member : members_) {
            readings.push_back(member.engine->meter.read(member.target, member.shard));
        }
        return readings;
    }

private:
    struct Member {
        Nid target;
        unsigned shard;
        std::unique_ptr<Engine> engine;
    };

    bool running() const {
        return std::any_of(groups_.begin(), groups_.end(),
                           [](const auto& group) { return group->running(); });
    }

    Node& node_;
    app::Doorbell finished_bell_;
    std::vector<Member> members_;
    std::vector<std::unique_ptr<EngineGroup>> groups_;
};

}  // namespace

Result<std::unique_ptr<Run>> run_engines(Node& node, std::span<const Nid> targets,
                                         const EngineFactory& make) {
    auto run = std::make_unique<EngineRun>(node);
    for (const Nid target : targets) {
        if (auto added = run->add(target, make); !added) return fail(added.error());
    }
    if (auto begun = run->begin(); !begun) return fail(begun.error());
    return run;
}

}  // namespace ulnet::traffic
