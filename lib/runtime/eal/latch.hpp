#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace ulnet::runtime {

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline no_deadline = Deadline::max();

/// Opens once. Unlike std::latch it can time out, and a waiter may destroy it as soon as it wakes.
class Latch {
public:
    void open() noexcept {
        const std::lock_guard guard{mutex_};
        open_ = true;
        opened_.notify_all();
    }

    bool is_open() const noexcept {
        const std::lock_guard guard{mutex_};
        return open_;
    }

    bool wait(Deadline deadline = no_deadline) const noexcept {
        std::unique_lock lock{mutex_};
        return opened_.wait_until(lock, deadline, [this] { return open_; });
    }

private:
    mutable std::mutex mutex_;
    mutable std::condition_variable opened_;
    bool open_ = false;
};

}  // namespace ulnet::runtime
