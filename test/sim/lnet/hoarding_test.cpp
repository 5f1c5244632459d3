// What a shard shares out must not all go to one queue, one peer or one kind of transfer.

#include <algorithm>
#include <array>
#include <functional>

#include <ulnet/ping.hpp>

#include "sim/fixture.hpp"

namespace ulnet::sim {
namespace {

constexpr std::size_t large = 9000;

NodeSpec with_operations(unsigned count) {
    NodeSpec spec;
    spec.limits.operations = count;
    return spec;
}

class Hoarding : public Sim {
protected:
    void serve_all(SimNode& node) {
        node.serve({.portal = 1,
                    .buffer = node.allocate(large),
                    .access = Access::both,
                    .manage_remote = true});
    }
    /// Offers it until it has been taken `most` times, or for a while has not been taken.
    unsigned flood(unsigned most, const std::function<Errc()>& offer) {
        for (unsigned taken = 0; taken < most; ++taken) {
            if (offer() == Errc::ok) continue;
            run_for(100ms);
            if (offer() != Errc::ok) return taken;
        }
        run_for(100ms);
        return most;
    }
    Errc ping_from_newcomer(SimNode& target) {
        return get(add_node(), {.target = target.nid(),
                                .timeout_ms = 1000,
                                .match_bits = ping_match_bits,
                                .sink = ping_reply_})
            .status;
    }

private:
    std::array<std::byte, 256> ping_reply_{};
};

class UnreadEvents : public Hoarding, public testing::WithParamInterface<Access> {};
INSTANTIATE_TEST_SUITE_P(Requests, UnreadEvents, testing::Values(Access::put, Access::get));

TEST_P(UnreadEvents, OfLargeTransfersHoldUpOnlyThePeersThatCauseThem) {
    SimNode &a = add_node(), &b = add_node(with_operations(1024));
    serve_all(b);
    b.reads_events = false;
    const std::span<std::byte> bytes = a.allocate(large);
    const unsigned started = flood(2000, [&] {
        return GetParam() == Access::put
                   ? a.queue().put({.target = b.nid(), .portal = 1, .payload = bytes})
                   : a.queue().get({.target = b.nid(), .portal = 1, .sink = bytes});
    });
    EXPECT_EQ(ping_from_newcomer(b), Errc::ok);

    b.reads_events = true;
    b.wake();
    EXPECT_TRUE(run_until([&] { return b.events.size() == started; }));
}

TEST_F(Hoarding, APeerThatTakesNoAcksForItsLargePutsHoldsUpNoOther) {
    SimNode &a = add_node(with_operations(1024)), &b = add_node();
    serve_all(b);
    const Put request{.target = b.nid(), .portal = 1, .ack = true, .payload = a.allocate(large)};
    ASSERT_EQ(put(a, request).status, Errc::ok);
    ASSERT_TRUE(a.management().inject({.kind = Fault::Kind::withhold_credits}));
    const unsigned started = flood(600, [&] { return a.queue().put(request); });
    EXPECT_EQ(ping_from_newcomer(b), Errc::ok);

    a.management().clear_faults();
    EXPECT_TRUE(run_until([&] { return a.events.size() == started; }));
    EXPECT_TRUE(std::ranges::all_of(a.events, &Event::ok));
}

TEST_F(Hoarding, TransfersOfUnregisteredEntriesDoNotWaitForEachOthersBounceSpace) {
    NodeSpec spec;
    spec.tunables.peer_credits = 32;
    spec.tunables.peer_credits_hiw = 16;
    spec.tunables.extensions = false;
    SimNode &a = add_node(spec), &b = add_node(spec);
    static std::array<std::byte, 64> small;
    b.serve({.portal = 1,
             .buffer = small,
             .access = Access::both,
             .manage_remote = true,
             .truncate = true});
    const Put large_put{.target = b.nid(), .portal = 1, .payload = a.allocate(large)};
    ASSERT_EQ(put(a, large_put).status, Errc::ok);

    // The sinks are all granted, and none is done, when the GET comes.
    for (int i = 0; i < 20; ++i) start(a, large_put);
    a.shard().flush();
    a.stall_shard(0, 10ms);
    run_for(5ms);
    const std::uint64_t fetch =
        start(a, Get{.target = b.nid(), .portal = 1, .exact = true, .sink = a.allocate(large)});
    a.shard().flush();
    EXPECT_EQ(outcome(a, fetch, 1s).status, Errc::ok);
}

}  // namespace
}  // namespace ulnet::sim
