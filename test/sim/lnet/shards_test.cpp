#include <set>

#include "sim/fixture.hpp"

namespace ulnet::sim {
namespace {

/// `b` belongs to the second of `a`'s shards.
class Shards : public Sim {
protected:
    void SetUp() override {
        ASSERT_EQ(a.management().place(b.nid(), 1), 1U);
        b.serve({.portal = 1, .buffer = buffer, .access = Access::both, .manage_remote = true});
        run_for(1ms);
    }

    static NodeSpec roomy(unsigned shards) {
        NodeSpec spec{.shards = shards};
        spec.limits.operations = 8192;
        return spec;
    }

    SimNode &a = add_node(roomy(3)), &b = add_node(roomy(1));
    const std::span<std::byte> buffer = b.allocate(100'000);
};

TEST_F(Shards, AnyShardCanUseAPeerAndGetsTheEventItself) {
    unsigned heard_on = 9;
    a.on_event = [&](unsigned shard, const Event& event) {
        heard_on = shard;
        a.events.push_back(event);
    };
    for (unsigned shard = 0; shard < 3; ++shard) {
        for (const std::size_t size : {8, 70'000}) {
            const auto sink = a.allocate(size);
            const auto payload = fill(a.allocate(size), shard + size);
            EXPECT_EQ(
                put(a, {.target = b.nid(), .portal = 1, .ack = true, .payload = payload}, shard)
                    .length,
                size);
            EXPECT_EQ(get(a, {.target = b.nid(), .portal = 1, .sink = sink}, shard).length, size);
            EXPECT_TRUE(holds_pattern(sink, shard + size));
            EXPECT_EQ(heard_on, shard);
        }
    }
    EXPECT_EQ(a.counters().forwarded, 8U);
    EXPECT_EQ(a.status().connections.size(), 1U);
}

TEST_F(Shards, MoreThanARingHoldsWaitsInOrderWhileTheOwnerIsStalled) {
    a.stall_shard(1, 50ms);
    constexpr unsigned count = 8000;
    for (unsigned i = 0; i < count; ++i)
        start(a, Put{.target = b.nid(), .portal = 1, .header_data = i});
    ASSERT_TRUE(run_until([&] { return a.events.size() == count && b.events.size() == count; }));
    for (unsigned i = 0; i < count; ++i) {
        ASSERT_TRUE(a.events[i].ok());
        ASSERT_EQ(b.events[i].header_data, i);
    }
}

TEST_F(Shards, CancellingReachesForwardedOperationsAndSparesThoseOfOthers) {
    const Get unanswered{.target = b.nid(), .portal = 2, .timeout_ms = 5000};
    ASSERT_EQ(put(a, {.target = b.nid(), .portal = 1}).status, Errc::ok);
    const std::uint64_t cancelled = start(a, unanswered, 0), spared = start(a, unanswered, 2);
    run_for(1ms);
    a.queue(0).cancel();
    EXPECT_EQ(outcome(a, cancelled, 10ms).status, Errc::cancelled);
    EXPECT_EQ(outcome(a, spared).status, Errc::timed_out);
}

TEST_F(Shards, AnEntryForAnotherShardsPeerIsRefused) {
    EXPECT_EQ(a.queue(0).attach({.portal = 1, .peer = b.nid()}).error(), Errc::wrong_shard);
    EXPECT_TRUE(a.queue(1).attach({.portal = 1, .peer = b.nid()}).has_value());
    EXPECT_EQ(a.shard(2).locate(b.nid()), 1U);
}

TEST_F(Shards, AnEntryEndsWhenThePeerThatItNamesMovesToAnotherShard) {
    const Nid other_rail = *parse_nid("10.1.0.2@o2ib");
    const Entry entry = std::move(*a.queue(0).attach({.portal = 1, .peer = other_rail, .user = 7}));
    run_for(1ms);
    ASSERT_TRUE(a.management().add_peers(std::vector<PeerSettings>{{{b.nid(), other_rail}}}));
    const Event event = outcome(a, 7, 1s);
    EXPECT_EQ(std::tuple(event.type, event.status),
              std::tuple(EventType::unlinked, Errc::wrong_shard));
}

TEST_F(Shards, PeersThatDialAreSpreadOverAllShards) {
    std::multiset<unsigned> shards;
    a.serve({.portal = 1});
    a.on_event = [&](unsigned shard, const Event&) { shards.insert(shard); };
    EXPECT_EQ(put(b, {.target = a.nid(), .portal = 1, .ack = true}).status, Errc::ok);
    for (unsigned i = 0; i < 5; ++i) {
        EXPECT_EQ(put(add_node(), {.target = a.nid(), .portal = 1, .ack = true}).status, Errc::ok);
    }
    EXPECT_EQ(shards, (std::multiset<unsigned>{0, 0, 1, 1, 2, 2}));
    a.on_event = nullptr;
}

}  // namespace
}  // namespace ulnet::sim
