#pragma once

#include <chrono>
#include <optional>

#include <ulnet/counters.hpp>
#include <ulnet/queue.hpp>
#include <ulnet/tick.hpp>

namespace ulnet {

class Shard;

/// Application code that a shard runs once in every pass, beside any other.
class ULNET_API Service {
public:
    virtual ~Service() = default;
    /// Must not block, nor call `poll` or `wait`: read `Queue::events`. Returns whether it had
    /// work. A sleeping shard wakes on traffic, at `Shard::wake_at`, and ten times a second.
    virtual bool poll(Shard& shard) noexcept = 0;
};

/// One run-to-completion loop, which owns some of a node's peers. Only `index` and `counters`
/// may be called from another thread.
class ULNET_API Shard {
public:
    Shard(const Shard&) = delete;
    Shard& operator=(const Shard&) = delete;

    unsigned index() const noexcept;
    [[nodiscard]] Outcome<Queue> open() noexcept;

    /// One pass: sends what is queued, receives, runs timers and services. Returns whether it
    /// had work.
    bool poll() noexcept;
    /// As `poll`, but a shard that has been quiet for a while may sleep, for at most `limit`.
    bool wait(std::chrono::nanoseconds limit = std::chrono::milliseconds{100}) noexcept;
    /// Sends what is queued, without a pass.
    void flush() noexcept;

    /// When the current pass began.
    Tick now() const noexcept;
    /// Reads the clock, for measuring latency.
    Tick read_clock() const noexcept;
    /// Ends the next sleep by `when`.
    void wake_at(Tick when) noexcept;
    /// True once `Node::request_stop` has been called: loops should return.
    bool stopping() const noexcept;

    /// `service` must stay alive until it is removed, which it may do itself. At most 32.
    [[nodiscard]] Errc add(Service& service) noexcept;
    void remove(Service& service) noexcept;

    /// On a lazy portal a PUT that matches nothing waits for an entry. Turning it off drops them.
    [[nodiscard]] Errc set_lazy(unsigned portal, bool lazy) noexcept;

    /// The shard that owns `peer`. If that is not yet known here, this asks, and claims the peer
    /// if nobody has it: try again after a few passes.
    std::optional<unsigned> locate(Nid peer) noexcept;
    /// The interface's NID, or `any_nid` if it does not exist. `InterfaceId::any`: the primary.
    Nid nid(InterfaceId interface = InterfaceId::any) const noexcept;

    Counters counters() const noexcept;

protected:
    Shard() = default;
    ~Shard() = default;
};

}  // namespace ulnet
