#pragma once

/// \file
/// Simulated time and chance. Nothing else in the simulator decides when things happen.

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <list>
#include <utility>

#include <boost/intrusive/set.hpp>

#include <ulnet/shard.hpp>

namespace ulnet::sim {

using namespace std::chrono_literals;

/// SplitMix64. Unlike the standard distributions, it gives the same numbers everywhere.
class Random {
public:
    explicit Random(std::uint64_t seed) : state_{seed} {}

    std::uint64_t next() {
        std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
        value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
        value = (value ^ value >> 27) * 0x94d049bb133111eb;
        return value ^ value >> 31;
    }
    unsigned below(std::size_t limit) { return next() % limit; }
    bool percent(unsigned chance) { return below(100) < chance; }
    Tick between(Tick least, Tick most) {
        return least + Tick{next() % ((most - least).count() + 1)};
    }
    template <class T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[below(choices.size())];
    }

private:
    std::uint64_t state_;
};

class Clock;

/// Calls a function at the time last set. Alarms of one time ring in the order they were set.
class Alarm : public boost::intrusive::set_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
public:
    Alarm(Clock& clock, std::function<void()> ring) : clock_{clock}, ring_{std::move(ring)} {}
    Alarm(const Alarm&) = delete;
    Alarm& operator=(const Alarm&) = delete;

    void set(Tick when);
    /// Never makes it later.
    void set_by(Tick when) {
        if (!is_linked() || when < when_) set(when);
    }
    void cancel() { unlink(); }
    friend bool operator<(const Alarm& a, const Alarm& b) { return a.when_ < b.when_; }

private:
    friend Clock;
    Clock& clock_;
    Tick when_{};
    std::function<void()> ring_;
};

class Clock {
public:
    Tick now() const { return now_; }
    std::uint64_t steps() const { return steps_; }

    void after(Tick delay, std::function<void()> action) {
        if (spare_.empty()) spare_.emplace_back(*this);
        pending_.splice(pending_.begin(), spare_, spare_.begin());
        pending_.front().place = pending_.begin();
        pending_.front().action = std::move(action);
        pending_.front().alarm.set(now_ + delay);
    }

    /// Rings the next alarm. If none is due by `limit`, moves on to then and returns false.
    bool step(Tick limit) {
        if (alarms_.empty() || alarms_.begin()->when_ > limit) {
            now_ = std::max(now_, limit);
            return false;
        }
        Alarm& alarm = *alarms_.begin();
        alarm.unlink();
        now_ = std::max(now_, alarm.when_);
        ++steps_;
        alarm.ring_();
        return true;
    }

private:
    friend Alarm;

    struct Once {
        explicit Once(Clock& clock)
            : alarm{clock, [this, &clock] {
                        clock.spare_.splice(clock.spare_.begin(), clock.pending_, place);
                        std::exchange(action, nullptr)();
                    }} {}
        Alarm alarm;
        std::function<void()> action;
        std::list<Once>::iterator place;
    };

    Tick now_ = 1000s;
    std::uint64_t steps_ = 0;
    boost::intrusive::multiset<Alarm, boost::intrusive::constant_time_size<false>> alarms_;
    std::list<Once> pending_, spare_;
};

inline void Alarm::set(Tick when) {
    unlink();
    when_ = std::max(when, clock_.now_);
    clock_.alarms_.insert(*this);
}

}  // namespace ulnet::sim
