#pragma once

/// \file
/// Marks what callgrind counts, for test/mlx5/count-instructions.

#include <valgrind/callgrind.h>

#include <cstdint>
#include <string>
#include <utility>

#include "mlx5/model/model.hpp"

namespace ulnet::counting {

enum class Phase : std::uint8_t { warm_up, post, complete, receive };

/// Callgrind counts inside this function alone, and so never the model.
template <class Work>
[[gnu::noinline]] void counted_by_callgrind(Work work) {
    work();
    asm volatile("");  // A tail call would leave the function early.
}

/// Runs a round's work, and counts that of one phase.
struct Meter {
    Phase counted;

    template <class Work>
    void operator()(Phase phase, Work work) const {
        phase == counted ? counted_by_callgrind(work) : work();
    }
};

/// `round(meter, burst)` sends that many messages, and sees them arrive and complete.
template <class Round>
void measure(const std::string& name, Round round) {
    constexpr unsigned messages = 1024;  // At least two laps of every ring.
    const model::Stepped stepped;
    CALLGRIND_START_INSTRUMENTATION;
    for (const unsigned burst : {1, 32}) {
        for (const auto& [phase, label] : {std::pair{Phase::warm_up, "warm_up"},
                                           {Phase::post, "post"},
                                           {Phase::complete, "complete"},
                                           {Phase::receive, "receive"}}) {
            for (unsigned sent = 0; sent < messages; sent += burst) round(Meter{phase}, burst);
            const std::string title =
                name + '|' + std::to_string(burst) + '|' + label + '|' + std::to_string(messages);
            CALLGRIND_DUMP_STATS_AT(title.c_str());
        }
    }
    CALLGRIND_STOP_INSTRUMENTATION;
}

}  // namespace ulnet::counting
