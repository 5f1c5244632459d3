#pragma once

#include <semaphore.h>

#include <chrono>
#include <ctime>

namespace ulnet::app {

/// Wakes a waiting thread. Ringing never blocks, so a shard or a signal handler may do it.
class Doorbell {
public:
    Doorbell() noexcept { sem_init(&rings_, 0, 0); }
    Doorbell(const Doorbell&) = delete;
    Doorbell& operator=(const Doorbell&) = delete;
    ~Doorbell() { sem_destroy(&rings_); }

    void ring() noexcept { sem_post(&rings_); }

    /// Returns whether it took a ring. A signal can end the wait early.
    bool wait(std::chrono::nanoseconds limit) noexcept {
        const auto until = std::chrono::steady_clock::now().time_since_epoch() + limit;
        const auto seconds = std::chrono::floor<std::chrono::seconds>(until);
        const timespec deadline{.tv_sec = seconds.count(), .tv_nsec = (until - seconds).count()};
        return sem_clockwait(&rings_, CLOCK_MONOTONIC, &deadline) == 0;
    }

private:
    sem_t rings_{};
};

}  // namespace ulnet::app
