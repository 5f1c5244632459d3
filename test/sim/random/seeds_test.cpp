// The fixed seeds that every change must pass. sim-seeds runs any others.

#include <gtest/gtest.h>

#include "sim/random/scenario.hpp"

namespace ulnet::sim {
namespace {

void expect_sound(std::uint64_t seed, unsigned nodes = 0) {
    EXPECT_EQ(run_scenario(seed, nodes).failure, "")
        << "ULNET_SIM_VERBOSE=1 sim-seeds " << seed << " 1 " << nodes << " replays it";
}

TEST(RandomRuns, KeepEveryPromise) {
    for (std::uint64_t seed = 1; seed <= 1000 && !HasFailure(); ++seed) expect_sound(seed);
}

TEST(RandomRuns, KeepEveryPromiseInLargerWorlds) {
    for (std::uint64_t seed = 1; seed <= 10; ++seed) expect_sound(seed, 20);
    expect_sound(1, 200);
}

TEST(RandomRuns, AreReplayedByTheirSeed) {
    for (std::uint64_t seed = 1; seed <= 30; ++seed) {
        const Verdict first = run_scenario(seed), other = run_scenario(seed + 1),
                      again = run_scenario(seed);
        EXPECT_EQ(again.digest, first.digest);
        EXPECT_EQ(again.steps, first.steps);
        EXPECT_NE(other.digest, first.digest);
    }
}

}  // namespace
}  // namespace ulnet::sim
