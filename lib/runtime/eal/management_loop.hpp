#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/eal/latch.hpp"
#include "runtime/eal/lcore_host.hpp"
#include "runtime/management.hpp"

namespace ulnet::runtime {

/// Management's thread: it steps Management, does what other threads ask of it, and sleeps.
class ManagementLoop {
public:
    explicit ManagementLoop(LcoreHost& host) : host_{host} {}

    /// The thread's body. It makes Management, and destroys it after `quit`.
    void run(const std::function<std::unique_ptr<Management>()>& create);
    void quit();

    /// Has `job` run after each step until it returns true, which opens the latch. Once the loop
    /// has ended the latch opens without it.
    std::shared_ptr<const Latch> submit(std::function<bool(Management&)> job);
    /// Time not spent asleep.
    Tick busy_time() const noexcept { return busy_.load(std::memory_order_relaxed); }

private:
    struct Request {
        std::function<bool(Management&)> job;
        std::shared_ptr<Latch> done;
    };

    /// Returns whether any has finished.
    bool serve_requests(Management& management);

    LcoreHost& host_;
    std::mutex mutex_;
    std::vector<Request> mailbox_;
    bool ended_ = false;
    std::vector<Request> unfinished_;
    std::atomic<bool> quit_{false};
    std::atomic<Tick> busy_{};
};

}  // namespace ulnet::runtime
