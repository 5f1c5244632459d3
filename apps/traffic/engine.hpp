#pragma once

/// \file
/// What a mode is built from. A mode either implements Run itself, or gives `run_engines` an
/// Engine for each target.

#include <array>
#include <atomic>
#include <cassert>
#include <functional>

#include <fmt/core.h>

#include "traffic/traffic.hpp"

namespace ulnet::traffic {

/// How long `count` messages take at an offered rate, or no time without one. A run's time is at
/// least this: its last message leaves at the start of an interval that belongs to the run.
inline Tick paced_time(std::uint64_t count, double rate) noexcept {
    return Tick{rate != 0 ? static_cast<Tick::rep>(static_cast<double>(count) * 1e9 / rate) : 0};
}

/// The live form of a Reading. One shard writes it, and any thread may `read`.
class Meter {
public:
    Published messages, bytes, errors, elapsed_ns;
    LiveHistogram latency;

    void set_remote_shard(unsigned shard) noexcept { remote_shard_.set(shard + 1); }

    /// Keeps the first failure, without allocating. `read` puts the target's NID before it.
    template <class... Args>
    void fail(Errc code, fmt::format_string<const Args&...> format, const Args&... args) noexcept {
        if (failed()) return;
        fmt::vformat_to_n(cause_.data(), cause_.size() - 1, format, fmt::make_format_args(args...));
        failure_.store(code, std::memory_order_release);
    }
    Errc failure() const noexcept { return failure_.load(std::memory_order_acquire); }
    bool failed() const noexcept { return failure() != Errc::ok; }
    /// Valid once it has failed.
    const char* cause() const noexcept { return cause_.data(); }

    /// A failed reading has at least one error.
    Reading read(Nid target, unsigned shard) const;

private:
    Published remote_shard_;
    std::atomic<Errc> failure_{Errc::ok};
    std::array<char, 256> cause_{};
};

/// Takes the events of the operations and entries whose `user` is one of its tags.
class Listener {
public:
    Listener() = default;
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    virtual ~Listener() = default;

    /// The first of `events` is this listener's. Takes that one and any of its own that follow,
    /// and returns how many it took.
    virtual std::size_t take(std::span<const Event> events) noexcept = 0;

    std::uint64_t tag(std::uint16_t detail = 0) const noexcept {
        const auto address = reinterpret_cast<std::uintptr_t>(this);
        assert(address >> 48 == 0);
        return address << 16 | detail;
    }
    static Listener& of(const Event& event) noexcept {
        return *reinterpret_cast<Listener*>(event.user >> 16);
    }
    static std::uint16_t detail(const Event& event) noexcept {
        return static_cast<std::uint16_t>(event.user);
    }
};

/// A shard, and the one queue that a run's engines share there.
struct Lane {
    Shard* shard = nullptr;
    Queue queue;

    /// Hands each event to its Listener. Returns whether there were any.
    bool dispatch() noexcept {
        std::span<const Event> events = queue.events();
        if (events.empty()) return false;
        while (!events.empty()) events = events.subspan(Listener::of(events.front()).take(events));
        return true;
    }
};

/// The traffic to one target. It is made and destroyed off the shards, so it may own buffers.
/// Every call comes from the shard that owns the target.
class Engine {
public:
    virtual ~Engine() = default;
    /// `lane` stays valid until the engine is `done`.
    virtual void begin(Lane& lane) noexcept = 0;
    /// Once in each pass, after the events. Returns whether it had work.
    virtual bool step() noexcept = 0;
    /// Send no more, and finish in bounded time.
    virtual void stop() noexcept = 0;
    /// The meter is final, and no event is still to come.
    virtual bool done() const noexcept = 0;

    Meter meter;
};

/// A Service that has removed itself may be destroyed once this has returned.
inline void await_last_pass(Node& node, unsigned shard) {
    node.call(shard, [](Shard&) {});
}

using EngineFactory = std::function<Result<std::unique_ptr<Engine>>(Nid target)>;

/// Runs an engine for each target. Once all of a shard's engines are done or have a failed meter,
/// what they left in the queue is cancelled.
Result<std::unique_ptr<Run>> run_engines(Node& node, std::span<const Nid> targets,
                                         const EngineFactory& make);

}  // namespace ulnet::traffic
