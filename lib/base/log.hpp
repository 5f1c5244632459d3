#pragma once

/// \file
/// Logging through rte_log, under the type `ulnet`. Safe on a shard: nothing is allocated.

#include <chrono>

namespace ulnet::log {

[[gnu::format(printf, 1, 2)]] void error(const char* format, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void warning(const char* format, ...) noexcept;
[[gnu::format(printf, 1, 2)]] void notice(const char* format, ...) noexcept;
/// Hidden by default.
[[gnu::format(printf, 1, 2)]] void info(const char* format, ...) noexcept;

/// Warnings that a peer can provoke: a few at once, then one a second. It belongs to one thread.
class Limited {
public:
    [[gnu::format(printf, 3, 4)]] void warning(std::chrono::nanoseconds now, const char* format,
                                               ...) noexcept;

private:
    std::chrono::nanoseconds paid_until_{};
    unsigned suppressed_ = 0;
};

}  // namespace ulnet::log
