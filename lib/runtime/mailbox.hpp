#pragma once

#include <atomic>
#include <cstdint>

namespace ulnet::runtime {

/// Tells a shard which of its rings hold something, so that an idle pass reads one word.
class alignas(64) Mailbox {
public:
    /// Shards are the senders below this.
    static constexpr unsigned management = 63;

    /// After publishing to a ring. Returns whether the shard must be woken.
    bool ring(unsigned sender) noexcept {
        senders_.fetch_or(std::uint64_t{1} << sender);
        return asleep_.load();
    }

    // For the shard itself.

    bool has_mail() const noexcept { return senders_.load(std::memory_order_relaxed) != 0; }
    std::uint64_t take() noexcept { return senders_.exchange(0); }
    /// False if there is mail. Either this sees it, or its sender sees the shard asleep.
    bool fall_asleep() noexcept {
        asleep_.store(true);
        return senders_.load() == 0;
    }
    void wake_up() noexcept { asleep_.store(false, std::memory_order_relaxed); }

private:
    std::atomic<std::uint64_t> senders_{0};
    std::atomic<bool> asleep_{false};
};

}  // namespace ulnet::runtime
