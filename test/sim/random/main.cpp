// sim-seeds FIRST [COUNT [NODES]]: runs the random scenario, and names each seed that fails.

#include <malloc.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <span>

#include "sim/random/scenario.hpp"

namespace {

constexpr unsigned max_failures = 20, max_nodes = 1000;

std::array<char, 64> crash_note;

void note_crash(int signal) {
    [[maybe_unused]] const auto written =
        write(STDOUT_FILENO, crash_note.data(), std::strlen(crash_note.data()));
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

bool parse(std::span<char*> arguments, std::span<std::uint64_t> values) {
    if (arguments.empty() || arguments.size() > values.size()) return false;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const char* end = arguments[i] + std::strlen(arguments[i]);
        const auto [stop, error] = std::from_chars(arguments[i], end, values[i]);
        if (error != std::errc{} || stop != end) return false;
    }
    return true;
}

}  // namespace

int main(int argc, char** argv) {
    std::array<std::uint64_t, 3> values{0, 1, 0};
    const auto& [first, count, nodes] = values;
    if (!parse({argv + 1, argv + argc}, values) || nodes == 1 || nodes > max_nodes) {
        std::fputs("usage: sim-seeds FIRST [COUNT [NODES]], with 2 to 1000 nodes\n", stderr);
        return 2;
    }
    // Each world reuses the pages of the one before.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    for (const int signal : {SIGABRT, SIGSEGV, SIGTERM}) std::signal(signal, note_crash);

    std::uint64_t done = 0, failures = 0, steps = 0, messages = 0;
    for (; done < count && failures < max_failures; ++done) {
        const std::uint64_t seed = first + done;
        std::snprintf(crash_note.data(), crash_note.size(), "seed %" PRIu64 ": ended by a signal\n",
                      seed);
        const ulnet::sim::Verdict verdict = ulnet::sim::run_scenario(seed, nodes);
        steps += verdict.steps;
        messages += verdict.messages;
        if (verdict.failure.empty()) continue;
        ++failures;
        std::printf("seed %" PRIu64 ": %s\n", seed, verdict.failure.c_str());
    }
    std::printf("%" PRIu64 " seeds, %" PRIu64 " messages, %" PRIu64 " steps, %" PRIu64 " failed\n",
                done, messages, steps, failures);
    return failures == 0 ? 0 : 1;
}
