#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <vector>

#include "runtime/eal/fork.hpp"
#include "runtime/eal/management_loop.hpp"
#include "runtime/eal/shard_runner.hpp"
#include "runtime/shard_core.hpp"

namespace ulnet::runtime {

/// Work for one shard. It runs in each pass until it returns true.
struct Chore {
    unsigned shard;
    std::function<bool(ShardCore&)> step;
};

/// A node's threads from start to stop, and the means for other threads to reach them.
class Engine {
public:
    /// How long to wait for a shard that may be stuck, or that nobody may be polling.
    static constexpr std::chrono::seconds patience{5};

    static Result<std::unique_ptr<Engine>> start(const Settings& settings, const Launch& launch);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine();

    /// Refuses a call that may block, if it comes from a forked child or one of the shards.
    Result<> may_block() const;

    /// Runs `work(Management&)` on management's thread. It waits for no shard.
    template <class Work>
    auto manage(const Work& work) {
        if constexpr (std::is_void_v<decltype(work(*management_))>) {
            loop_->submit([&](Management& management) { return work(management), true; })->wait();
        } else {
            std::optional<decltype(work(*management_))> result;
            manage([&](Management& management) { result = work(management); });
            return std::move(*result);
        }
    }

    /// Runs the chores side by side, and tells which had finished by the deadline. The others
    /// still run later, so with a deadline they must own all that they use.
    std::vector<bool> perform(std::vector<Chore> chores, Deadline deadline = no_deadline);
    /// Waits until the shards have applied all changes so far, but not for one that the
    /// application polls elsewhere.
    void settle();
    /// Until when to wait for the shards to apply a change: the application may not be polling.
    Deadline change_deadline() const;

    unsigned shard_count() const noexcept { return management_->shard_count(); }
    ShardCore& shard(unsigned index) const noexcept { return management_->shard(index); }
    ShardRunner& runner() const noexcept { return *runner_; }
    LcoreHost& host() const noexcept { return *host_; }
    driver::SharedHeap& heap() const noexcept { return *heap_; }
    /// May be kept after the engine has gone.
    const std::shared_ptr<ManagementLoop>& loop() const noexcept { return loop_; }
    /// Management first, without the busy shares.
    const std::vector<LcoreStatus>& lcores() const noexcept { return lcores_; }

private:
    class Task;

    Engine() = default;
    Result<> start_management(const Settings& settings);
    Result<> start_shards(const Topology& topology);

    std::unique_ptr<driver::SharedHeap> heap_;
    Buffer control_;
    Placement placement_;
    std::unique_ptr<LcoreHost> host_;
    std::shared_ptr<ManagementLoop> loop_;
    Management* management_ = nullptr;  ///< The loop's.
    std::unique_ptr<ShardRunner> runner_;
    std::vector<LcoreStatus> lcores_;
    std::optional<OnFork> on_fork_;

    std::mutex late_mutex_;
    std::vector<std::shared_ptr<Task>> late_;  ///< Given up on, and still with a shard.
};

}  // namespace ulnet::runtime
