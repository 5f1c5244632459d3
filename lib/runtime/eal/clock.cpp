#include "runtime/eal/clock.hpp"

#include <chrono>
#include <thread>

namespace ulnet::runtime {
namespace {

struct Reading {
    std::chrono::steady_clock::time_point time;
    std::uint64_t cycles = 0;
};

/// Both clocks at one moment: the try that was interrupted least.
Reading read_both() noexcept {
    Reading best;
    std::uint64_t narrowest = ~std::uint64_t{0};
    for (int attempt = 0; attempt < 16; ++attempt) {
        const std::uint64_t before = rte_rdtsc_precise();
        const auto time = std::chrono::steady_clock::now();
        const std::uint64_t width = rte_rdtsc_precise() - before;
        if (width >= narrowest) continue;
        narrowest = width;
        best = {time, before + width / 2};
    }
    return best;
}

}  // namespace

// Where the CPU does not state its rate, `rte_get_tsc_hz` comes from a single pair of readings. A
// busy machine can stall between the two, and every deadline and rate would be off by that much.
std::uint64_t TscClock::measured_scale() noexcept {
    static const std::uint64_t scale = [] {
        const Reading first = read_both();
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
        const Reading last = read_both();
        const Tick elapsed = last.time - first.time;
        return static_cast<std::uint64_t>((Wide(elapsed.count()) << 32) /
                                          (last.cycles - first.cycles));
    }();
    return scale;
}

}  // namespace ulnet::runtime
