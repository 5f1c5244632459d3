#include "runtime/eal/shard_runner.hpp"

#include <algorithm>
#include <cassert>
#include <future>
#include <thread>

#include "runtime/shard_core.hpp"

namespace ulnet::runtime {
namespace {

/// The runner whose shard this thread is running, if any.
thread_local const ShardRunner* running_for = nullptr;

class RunningFor {
public:
    explicit RunningFor(const ShardRunner& runner) : outer_{std::exchange(running_for, &runner)} {}
    RunningFor(const RunningFor&) = delete;
    RunningFor& operator=(const RunningFor&) = delete;
    ~RunningFor() { running_for = outer_; }

private:
    const ShardRunner* outer_;
};

class LcoreRunner final : public ShardRunner {
public:
    LcoreRunner(Management& management, LcoreHost& host, std::vector<std::unique_ptr<Lcore>> lcores)
        : management_{management},
          host_{host},
          orders_(lcores.size()),
          lcores_{std::move(lcores)} {}

    ~LcoreRunner() override {
        leave_ = true;
        for (unsigned shard = 0; shard < lcores_.size(); ++shard) host_.wake_shard(shard);
    }

    Result<> launch() {
        for (unsigned shard = 0; shard < lcores_.size(); ++shard) {
            auto launched = lcores_[shard]->launch([this, shard] { serve(shard); });
            if (!launched) return launched;
        }
        return {};
    }

    bool inside() const noexcept override { return running_for == this; }
    bool will_step(unsigned /*shard*/) const noexcept override { return true; }
    bool await(const Latch& latch, Deadline deadline) override { return latch.wait(deadline); }

    void run(const std::function<void(Shard&)>& loop) override {
        const std::lock_guard one_at_a_time{run_mutex_};
        std::vector<Order> orders(orders_.size());
        for (unsigned shard = 0; shard < orders.size(); ++shard) {
            orders[shard].loop = &loop;
            orders_[shard] = &orders[shard];
            host_.wake_shard(shard);
        }
        for (const Order& order : orders) order.done.wait();
    }

private:
    struct Order {
        const std::function<void(Shard&)>* loop = nullptr;
        Latch done;
    };

    void serve(unsigned index) {
        const RunningFor scope{*this};
        Shard& shard = management_.shard(index);
        while (!leave_) {
            if (Order* order = orders_[index]) {
                (*order->loop)(shard);
                orders_[index] = nullptr;
                order->done.open();
            }
            shard.wait();
        }
    }

    Management& management_;
    LcoreHost& host_;
    std::atomic<bool> leave_{false};
    std::mutex run_mutex_;
    std::vector<std::atomic<Order*>> orders_;
    std::vector<std::unique_ptr<Lcore>> lcores_;  // Go first: that waits for `serve`.
};

/// A thread that has to wait may step the shards that it was the last to poll, and those that the
/// application has not been given. Any other is left to whoever polls it.
class CallerRunner final : public ShardRunner {
public:
    explicit CallerRunner(Management& management)
        : management_{management}, pollers_(management.shard_count()) {
        for (unsigned shard = 0; shard < pollers_.size(); ++shard) {
            [[maybe_unused]] const Errc added = management.shard(shard).add(pollers_[shard]);
            assert(added == Errc::ok);
        }
    }

    ~CallerRunner() override {
        for (unsigned shard = 0; shard < pollers_.size(); ++shard) {
            management_.shard(shard).remove(pollers_[shard]);
        }
    }

    void hand_out(unsigned shard) noexcept override {
        if (pollers_[shard].handed_out) return;
        const std::lock_guard guard{unclaimed_};
        pollers_[shard].thread = std::thread::id{};
        pollers_[shard].handed_out = true;
    }

    bool inside() const noexcept override {
        for (unsigned shard = 0; shard < pollers_.size(); ++shard) {
            if (pollers_[shard].is_this_thread() && management_.shard(shard).in_pass()) return true;
        }
        return running_for == this;
    }

    bool will_step(unsigned shard) const noexcept override {
        return !pollers_[shard].handed_out || pollers_[shard].is_this_thread();
    }

    bool await(const Latch& latch, Deadline deadline) override {
        const RunningFor scope{*this};
        while (!latch.is_open()) {
            if (std::chrono::steady_clock::now() >= deadline) return false;
            if (!step_own_shards()) latch.wait(std::chrono::steady_clock::now() + nap);
        }
        return true;
    }

    void take_back() override {
        for (Poller& poller : pollers_) poller.handed_out = false;
    }

    void run(const std::function<void(Shard&)>& loop) override {
        const auto run_one = [&](unsigned shard) {
            hand_out(shard);
            const RunningFor scope{*this};
            loop(management_.shard(shard));
        };
        std::vector<std::future<void>> others;
        for (unsigned shard = 1; shard < pollers_.size(); ++shard) {
            others.push_back(std::async(std::launch::async, run_one, shard));
        }
        run_one(0);
        others.clear();
        for (Poller& poller : pollers_) poller.thread = std::this_thread::get_id();
    }

private:
    static constexpr std::chrono::microseconds nap{200};

    struct alignas(64) Poller final : Service {
        std::atomic<bool> handed_out{false};
        std::atomic<std::thread::id> thread;

        bool poll(Shard& /*shard*/) noexcept override {
            thread.store(std::this_thread::get_id(), std::memory_order_relaxed);
            return false;
        }
        bool is_this_thread() const noexcept {
            return handed_out &&
                   thread.load(std::memory_order_relaxed) == std::this_thread::get_id();
        }
    };

    /// Returns whether any had work.
    bool step_own_shards() {
        const std::lock_guard guard{unclaimed_};
        bool busy = false;
        for (unsigned shard = 0; shard < pollers_.size(); ++shard) {
            if (will_step(shard)) busy = management_.shard(shard).poll() || busy;
        }
        return busy;
    }

    Management& management_;
    std::vector<Poller> pollers_;
    /// Held to step a shard that has not been handed out. What runs in that pass may ask for it.
    std::recursive_mutex unclaimed_;
};

}  // namespace

Result<std::unique_ptr<ShardRunner>> run_on_lcores(Management& management, LcoreHost& host,
                                                   std::vector<std::unique_ptr<Lcore>> lcores) {
    auto runner = std::make_unique<LcoreRunner>(management, host, std::move(lcores));
    if (auto launched = runner->launch(); !launched) return fail(launched.error());
    return runner;
}

std::unique_ptr<ShardRunner> run_by_caller(Management& management) {
    return std::make_unique<CallerRunner>(management);
}

}  // namespace ulnet::runtime
