#pragma once

#include <array>
#include <atomic>
#include <span>

#include <boost/container/static_vector.hpp>

#include <ulnet/shard.hpp>

#include "runtime/exchange.hpp"

namespace ulnet::runtime {

class ShardTask : public Hook<> {
public:
    /// Runs inside each pass until it returns true. After that the shard does not touch it.
    virtual bool run(ShardCore& shard) noexcept = 0;

protected:
    ~ShardTask() = default;
};

/// A shard's loop body. It starts no thread and makes no system call: that is its Host's part.
class ShardCore final : public Shard {
public:
    static constexpr unsigned max_services = 32;

    struct Surroundings {
        unsigned index;
        const Limits& limits;
        Host& host;
        Wiring& wiring;
        const lnd::Regions& regions;
        std::span<std::byte> bounce;
    };
    ShardCore(lnet::Pools pools, const Surroundings& surroundings);

    /// One pass, which looks for traffic up to `polls` times. Returns whether it had work.
    bool step(Tick now, unsigned polls = 1) noexcept;
    bool in_pass() const noexcept { return in_pass_; }

    // For sleeping.

    Tick quiet_for() const noexcept { return stack_.now() - last_busy_; }
    Idle idle() const noexcept { return stack_.global.idle; }
    /// At most 100 ms ahead.
    Tick next_deadline() const noexcept;
    /// If true, the host is told of any mail, and one of `wake_fds` shows any traffic.
    [[nodiscard]] bool arm() noexcept;
    void disarm() noexcept;
    std::span<const int> wake_fds() const noexcept { return {wake_fds_.data(), wake_fds_.size()}; }

    /// From any thread.
    void request_stop() noexcept { stopping_.store(true, std::memory_order_relaxed); }
    /// In a child process: from now on it refuses all work, and touches nothing that is shared.
    void mark_forked() noexcept { forked_ = true; }

    void rediscover(Nid peer) noexcept;
    bool discovering(Nid peer) noexcept;

    lnet::Stack& stack() noexcept { return stack_; }

private:
    friend class ulnet::Shard;
    friend class ulnet::Queue;

    bool poll_now() noexcept;
    void flush_now() noexcept;
    bool progress(unsigned polls) noexcept;
    bool flush_all() noexcept {
        return static_cast<int>(stack_.engine.flush()) + static_cast<int>(exchange_.flush()) != 0;
    }
    void read_mail() noexcept;
    void obey(const Order& order) noexcept;
    bool run_services() noexcept;
    bool run_tasks() noexcept;
    void drain_closing() noexcept;
    void close(lnet::EventQueue& queue) noexcept;

    Host& host_;
    Wiring::ToShard& rings_;
    Exchange exchange_;
    bool in_pass_ = false, was_busy_ = false, forked_ = false;
    std::atomic<bool> stopping_{false};
    Tick last_busy_{};
    std::uint64_t sent_at_last_poll_ = 0, received_at_last_poll_ = 0;
    Tick alarm_ = Tick::max();
    boost::container::static_vector<Service*, max_services> services_;  ///< Null once removed.
    List<ShardTask> tasks_;
    List<lnet::EventQueue, lnet::Closing> closing_;
    boost::container::static_vector<int, max_interfaces> wake_fds_;
    lnet::Stack stack_;
};

}  // namespace ulnet::runtime
