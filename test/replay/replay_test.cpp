// ulnet takes each kernel's place in conversations that were recorded between two of them.

#include <algorithm>

#include <ulnet/selftest.hpp>

#include "replay/player.hpp"

namespace ulnet::replay {
namespace {

class Replay : public Player {
protected:
    void ping() {
        meanwhile([this] { return node->ping(kernel, conformance::options().patience); });
    }

    /// The first frame left when there was only one connection.
    void expect_an_even_spread() {
        for (const auto& connection : node->status().connections) {
            EXPECT_NEAR(connection.frames_sent, 2, 1);
        }
    }
};

TEST_F(Replay, UlnetPingsAndDiscoversAKernel) {
    cast("ping-and-discovery", 1);
    // It pings once for its caller, and once to discover.
    meanwhile([this] { return node->discover(kernel, conformance::options().patience); });
    play();
}

TEST_F(Replay, UlnetIsPingedAndDiscovered) {
    cast("ping-and-discovery", 2);
    play();
}

TEST_F(Replay, UlnetAsksForTooDeepAQueueAndTriesAgain) {
    cast("queue-depth-reject", 1, {.peer_credits = 32});
    ping();
    play();
}

TEST_F(Replay, UlnetRejectsTooDeepAQueue) {
    cast("queue-depth-reject", 2);
    play();
}

TEST_F(Replay, UlnetSpreadsPingsOverFourConnections) {
    cast("conns-per-peer-4", 1, {.conns_per_peer = 4});
    ping();
    play_until(12);
    for (unsigned line = 12; line < 26; line += 2) {
        await_commands();
        settle(4);
        ping();
        play_until(line + 2);
    }
    expect_an_even_spread();
}

TEST_F(Replay, UlnetSpreadsItsAnswersOverFourConnections) {
    cast("conns-per-peer-4", 2, {.conns_per_peer = 4});
    play_until(12);
    settle(4);
    play();
    expect_an_even_spread();
}

TEST_F(Replay, UlnetLosesAConnectionRace) {
    cast("connection-race", 1);
    ping();
    play();
}

TEST_F(Replay, UlnetWinsAConnectionRace) {
    cast("connection-race", 2);
    ping();
    step_until([&] { return !a->requests.empty(); }, "ulnet to dial too");
    play();
}

TEST_F(Replay, UlnetIsTheServerOfLstsTests) {
    cast("selftest-console-is-client", 2);
    const auto test_node = conformance::must(selftest::TestNode::start(*node));
    play();
    settle();  // Or stopping the test node would cancel its last reply.
}

TEST_F(Replay, UlnetIsTheClientOfLstsTests) {
    cast("selftest-console-is-server", 2);
    const auto test_node = conformance::must(selftest::TestNode::start(*node));
    // Two seconds passed before lst asked whether the batch had ended.
    play_until(54);
    settle();
    play();
    settle();
}

}  // namespace
}  // namespace ulnet::replay

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
