#pragma once

#include "traffic/engine.hpp"

namespace ulnet::traffic {

/// Refuses the options that need a ulnet-perf server at the far end.
Result<> check_round_trips(const Workload& workload);

/// The warm-up, count, duration and rate of traffic in which each message is one round trip, to a
/// target that needs to know nothing of the run. The first failure ends it.
class RoundTripEngine : public Engine {
public:
    explicit RoundTripEngine(const Workload& workload) noexcept;

    void begin(Lane& lane) noexcept override;
    bool step() noexcept override;
    void stop() noexcept override;
    bool done() const noexcept override { return phase_ == Phase::ending && under_way_ == 0; }

    void succeeded(std::size_t bytes, Tick latency) noexcept;
    void failed(Errc code, const char* cause) noexcept;

protected:
    /// Starts one round trip, or returns false if there is no room for it yet.
    virtual bool launch() noexcept = 0;
    /// Ends those under way early. Other engines of the run have been stopped too.
    virtual void cancel() noexcept = 0;

    /// Ends the traffic because of a round trip that is not under way.
    void refused(Errc code, const char* cause) noexcept;
    Lane& lane() const noexcept { return *lane_; }

private:
    enum class Phase : std::uint8_t { warming, measuring, ending };

    /// When this round trip of the phase is to start, at a set rate.
    Tick due(std::uint64_t number) const noexcept;
    bool phase_is_over(Tick now) const noexcept;
    void enter(Phase phase) noexcept;

    unsigned depth_;
    std::uint64_t count_;
    Tick duration_, warmup_;
    double rate_;

    Lane* lane_ = nullptr;
    Phase phase_ = Phase::warming;
    bool measured_ = false;
    Tick phase_began_{}, cancel_at_ = Tick::max();
    bool cancelled_ = false;
    std::uint64_t launched_ = 0;  ///< In this phase.
    unsigned under_way_ = 0;
};

}  // namespace ulnet::traffic
