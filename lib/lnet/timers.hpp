#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include <ulnet/tick.hpp>

#include "base/list.hpp"

namespace ulnet::lnet {

struct Timed : Hook<Timed> {
    /// Zero until the timers have seen it. Until then `timeout_ms` is what counts.
    Tick deadline;
    std::uint32_t timeout_ms;
    bool is_batch = false;
};

/// A timer wheel with a grain of 8 ms. Starting and stopping are one list operation each.
class Timers {
public:
    /// The time starts at the next turn of the wheel: the shard's clock may be stale right now.
    void start(Timed& timed, std::uint32_t timeout_ms) noexcept {
        timed.deadline = {};
        timed.timeout_ms = timeout_ms;
        fresh_.push_back(timed);
    }
    static void stop(Timed& timed) noexcept { leave<Timed>(timed); }
    /// At least 1.
    static std::uint32_t remaining_ms(const Timed& timed, Tick now) noexcept {
        if (timed.deadline == Tick{}) return timed.timeout_ms;
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(timed.deadline - now);
        return static_cast<std::uint32_t>(std::max<std::int64_t>(left.count(), 1));
    }

    bool due(Tick now) const noexcept { return grain_of(now) > turned_; }

    /// Calls `expire` for each whose time is up, and returns whether there were any.
    template <class Expire>
    bool turn(Tick now, Expire&& expire) noexcept {
        const std::int64_t last = grain_of(now);
        List<Timed, Timed> expired;
        for (std::int64_t grain = std::max(turned_, last - slot_count) + 1; grain <= last;
             ++grain) {
            for_each_removable(slot(grain), [&](Timed& timed) {
                if (timed.deadline > now) return;
                stop(timed);
                expired.push_back(timed);
            });
        }
        turned_ = last;
        while (Timed* timed = take_first(fresh_)) {
            timed->deadline = now + std::chrono::milliseconds{timed->timeout_ms};
            slot(grain_of(timed->deadline) + 1).push_back(*timed);
        }
        const bool any = !expired.empty();
        while (Timed* timed = take_first(expired)) expire(*timed);
        return any;
    }

    /// When `turn` may next have something to do, or `limit` if that is sooner.
    Tick next_deadline(Tick limit) const noexcept {
        for (std::int64_t grain = turned_ + 1; grain <= grain_of(limit); ++grain) {
            if (!fresh_.empty() || !slots_[grain % slot_count].empty()) return Tick{grain << shift};
        }
        return limit;
    }

private:
    static constexpr int shift = 23;
    static constexpr std::int64_t slot_count = 256;

    static std::int64_t grain_of(Tick time) noexcept { return time.count() >> shift; }
    List<Timed, Timed>& slot(std::int64_t grain) noexcept { return slots_[grain % slot_count]; }

    std::int64_t turned_ = 0;
    List<Timed, Timed> fresh_;
    std::array<List<Timed, Timed>, slot_count> slots_;
};

}  // namespace ulnet::lnet
