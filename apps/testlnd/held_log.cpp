#include "testlnd/held_log.hpp"

#include <array>
#include <cstdio>
#include <mutex>
#include <utility>

#include <rte_log.h>

namespace ulnet::testlnd {
namespace {

/// Shards write here, so it allocates nothing. Having no destructor, it outlives every thread.
struct Held {
    std::mutex mutex;
    bool holding = false;
    std::size_t length = 0;
    std::array<char, 1 << 16> text{};

    void flush() {
        std::fwrite(text.data(), 1, length, stderr);
        length = 0;
    }
} held;

ssize_t write_log(void* /*cookie*/, const char* text, std::size_t length) {
    const std::lock_guard guard{held.mutex};
    if (held.holding && held.length + length <= held.text.size()) {
        held.length += std::string_view{text, length}.copy(held.text.data() + held.length, length);
    } else {
        held.flush();
        std::fwrite(text, 1, length, stderr);
    }
    return length;
}

}  // namespace

void hold_log() {
    [[maybe_unused]] static const int opened =
        rte_openlog_stream(fopencookie(nullptr, "w", {.write = write_log}));
    const std::lock_guard guard{held.mutex};
    held.holding = true;
}

std::string take_held_log() {
    const std::lock_guard guard{held.mutex};
    return {held.text.data(), std::exchange(held.length, 0)};
}

void release_log() {
    const std::lock_guard guard{held.mutex};
    held.holding = false;
    held.flush();
}

}  // namespace ulnet::testlnd
