#include "traffic/round_trips.hpp"

#include <ulnet/selftest.hpp>

namespace ulnet::traffic {
namespace {

/// How long what is under way may take after a request to stop.
constexpr std::chrono::seconds grace_after_stop{1};

}  // namespace

Result<> check_round_trips(const Workload& workload) {
    const std::pair<bool, const char*> unsupported[] = {
        {workload.sizes.size() > 1, "mixed sizes"},
        {workload.offset != 0, "an offset"},
        {workload.ack, "acknowledgements"},
        {workload.bidirectional, "traffic in both directions"},
        {workload.cold, "cold buffers"},
        {workload.user_memory, "user memory"},
    };
    for (const auto& [asked, what] : unsupported) {
        if (!asked) continue;
        return fail(Errc::invalid_argument,
                    fmt::format("{} cannot use {}: put and get can", workload.mode, what));
    }
    if (workload.depth > selftest::max_concurrency) {
        return fail(Errc::invalid_argument, fmt::format("the depth of {} is at most {}",
                                                        workload.mode, selftest::max_concurrency));
    }
    return {};
}

RoundTripEngine::RoundTripEngine(const Workload& workload) noexcept
    : depth_{workload.depth},
      count_{workload.count},
      duration_{workload.duration},
      warmup_{workload.warmup},
      rate_{workload.rate} {}

void RoundTripEngine::begin(Lane& lane) noexcept {
    lane_ = &lane;
    enter(warmup_ > Tick{0} ? Phase::warming : Phase::measuring);
}

bool RoundTripEngine::step() noexcept {
    Shard& shard = *lane_->shard;
    const Tick now = shard.now();
    if (now >= cancel_at_ && !std::exchange(cancelled_, true)) cancel();
    if (phase_ == Phase::ending) return false;
    if (phase_is_over(now)) {
        // The warm-up drains first, so that every round trip belongs wholly to one phase.
        if (phase_ == Phase::warming && under_way_ != 0) return false;
        enter(phase_ == Phase::warming ? Phase::measuring : Phase::ending);
        return true;
    }
    const std::uint64_t before = launched_;
    while (under_way_ < depth_ && (count_ == 0 || launched_ < count_)) {
        if (rate_ != 0 && due(launched_) > now) {
            shard.wake_at(due(launched_));
            break;
        }
        if (!launch()) break;
        ++launched_;
        ++under_way_;
    }
    return launched_ != before;
}

void RoundTripEngine::stop() noexcept {
    phase_ = Phase::ending;
    cancel_at_ = std::min(cancel_at_, lane_->shard->now() + grace_after_stop);
}

void RoundTripEngine::succeeded(std::size_t bytes, Tick latency) noexcept {
    --under_way_;
    if (!measured_) return;
    // A slow target must not hide the wait of those behind it. Round trips are alike, so the nth
    // to end can stand for the nth that was due.
    if (rate_ != 0) latency = lane_->shard->read_clock() - due(meter.messages.get());
    meter.messages.add(1);
    meter.bytes.add(bytes);
    meter.latency.record(latency);
    const Tick least = paced_time(meter.messages.get(), rate_);
    meter.elapsed_ns.set(std::max(lane_->shard->now() - phase_began_, least).count());
}

void RoundTripEngine::failed(Errc code, const char* cause) noexcept {
    --under_way_;
    const bool on_request = cancel_at_ != Tick::max() || meter.failed();
    if (code != Errc::cancelled || !on_request) refused(code, cause);
}

void RoundTripEngine::refused(Errc code, const char* cause) noexcept {
    phase_ = Phase::ending;
    meter.errors.add(1);
    meter.fail(code, "{}", cause);
}

Tick RoundTripEngine::due(std::uint64_t number) const noexcept {
    return phase_began_ + paced_time(number, rate_);
}

bool RoundTripEngine::phase_is_over(Tick now) const noexcept {
    const Tick limit = phase_ == Phase::warming ? warmup_ : duration_;
    return (count_ != 0 && launched_ == count_) ||
           (limit != Tick{0} && launched_ != 0 && now - phase_began_ >= limit);
}

void RoundTripEngine::enter(Phase phase) noexcept {
    phase_ = phase;
    if (phase == Phase::ending) return;
    measured_ = phase == Phase::measuring;
    phase_began_ = lane_->shard->now();
    launched_ = 0;
}

}  // namespace ulnet::traffic
