#pragma once

#include <algorithm>
#include <map>

#include "sim/fixture.hpp"

namespace ulnet::sim {

/// A steady flow of numbered, acknowledged PUTs, and what became of each at both ends.
class Stream {
public:
    static constexpr std::uint8_t portal = 9;

    Stream(World& world, SimNode& sender, SimNode& receiver, Nid target, std::size_t size = 8)
        : world_{world}, sender_{sender}, target_{target}, payload_{sender.allocate(size)} {
        receiver.serve(
            {.portal = portal, .buffer = receiver.allocate(size), .manage_remote = true});
        receiver.on_event = [this](unsigned, const Event& event) {
            if (event.ok()) ++arrivals_[event.header_data];
        };
        sender.on_event = [this](unsigned, const Event& event) {
            outcomes_.emplace(event.user, event);
            if (!event.ok()) return;
            longest_gap = std::max(longest_gap, world_.now() - last_success_);
            last_success_ = world_.now();
        };
    }

    void run(Tick duration, Tick period = 1ms) {
        last_success_ = world_.now();
        for (const Tick end = world_.now() + duration; world_.now() < end; world_.run_for(period)) {
            const Put put{.target = target_,
                          .portal = portal,
                          .ack = true,
                          .header_data = started_,
                          .payload = payload_,
                          .user = started_};
            if (sender_.queue().put(put) == Errc::ok) ++started_;
            if (!world_.failure().empty()) return;
        }
    }

    /// Waits for the rest. Each must have arrived once, or have failed truthfully.
    void finish() {
        EXPECT_TRUE(world_.run_until([&] { return outcomes_.size() == started_; }, 200s));
        for (const auto& [number, event] : outcomes_) {
            const unsigned arrivals = arrivals_[number];
            EXPECT_LE(arrivals, event.maybe_delivered ? 1U : 0U) << number;
            EXPECT_GE(arrivals, event.ok() ? 1U : 0U) << number;
        }
    }

    std::size_t started() const { return started_; }
    std::size_t failures() const {
        return std::ranges::count_if(outcomes_, [](const auto& each) { return !each.second.ok(); });
    }

    Tick longest_gap{};  ///< Between successes.

private:
    World& world_;
    SimNode& sender_;
    Nid target_;
    std::span<std::byte> payload_;
    std::uint64_t started_ = 0;
    Tick last_success_{};
    std::map<std::uint64_t, unsigned> arrivals_;
    std::map<std::uint64_t, Event> outcomes_;
};

}  // namespace ulnet::sim
