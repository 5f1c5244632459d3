#include "sim/lnet/stream.hpp"

namespace ulnet::sim {
namespace {

/// Two nodes with two rails on one net. Each rail reaches only its opposite number.
class Rails : public Sim, public testing::WithParamInterface<std::tuple<bool, std::size_t>> {
protected:
    void SetUp() override {
        for (unsigned rail = 0; rail < 2; ++rail) {
            way(a.nid(rail), b.nid(1 - rail)).resolve_error = Errc::unreachable;
            way(b.nid(rail), a.nid(1 - rail)).resolve_error = Errc::unreachable;
        }
        stream.run(300ms);
    }
    void TearDown() override {
        stream.finish();
        Sim::TearDown();
    }

    /// The share of messages that the second rail carries over this time.
    double second_share(Tick duration, Tick period = 1ms) {
        const std::uint64_t messages = stream.started(), before = sent_on(1);
        stream.run(duration, period);
        return static_cast<double>(sent_on(1) - before) /
               static_cast<double>(stream.started() - messages);
    }
    std::uint64_t sent_on(unsigned rail) {
        std::uint64_t sent = 0;
        for (const PathStatus& row : a.status().paths)
            sent += row.local == a.nid(rail) ? row.sent : 0;
        return sent;
    }

    const NodeSpec spec{.rails = 2, .tunables = {.extensions = std::get<0>(GetParam())}};
    SimNode &a = add_node(spec), &b = add_node(spec);
    Stream stream{*this, a, b, b.nid(), std::get<1>(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(ExtensionsAndSizes, Rails,
                         testing::Combine(testing::Bool(), testing::Values(8, 5000)));

TEST_P(Rails, EqualRailsShareLightAndHeavyTrafficWithinATenth) {
    EXPECT_NEAR(second_share(200ms), 0.5, 0.025);
    EXPECT_NEAR(second_share(1ms, 1us), 0.5, 0.025);
    stream.finish();
    EXPECT_EQ(stream.failures(), 0U);
}

TEST_P(Rails, InterfacesThatCannotReachEachOtherAreTriedLessAndLessAndGetNoTraffic) {
    stream.run(120s, 500ms);
    EXPECT_EQ(path(a, b.nid(1), 0).sent, 0U);
    EXPECT_LE(record(a, b.nid(1), 0).dials, 8U);
    EXPECT_EQ(stream.failures(), 0U);
}

TEST_P(Rails, Case23_TrafficGoesOnWhileALocalRailIsDownAndTheRailReturnsByItself) {
    for (unsigned flap = 0; flap < 3; ++flap) {
        stream.run(200us, 1us);
        port(a.nid(1)).set_link(false);
        stream.run(10ms);
        EXPECT_EQ(second_share(1s, 10ms), 0);
        port(a.nid(1)).set_link(true);
        stream.run(2s, 10ms);
        EXPECT_NEAR(second_share(100ms), 0.5, 0.05);
        EXPECT_EQ(path(a, b.nid(1), 1).health, 1000U);
    }
    EXPECT_LT(stream.longest_gap, 100ms);
}

TEST_P(Rails, APeerThatLosesARailSaysSoAndIsNotWaitedFor) {
    const Tick began = now();
    port(b.nid(1)).set_link(false);
    stream.run(10ms);
    const std::size_t failures = stream.failures();
    EXPECT_EQ(second_share(1s, 10ms), 0);
    stream.finish();
    EXPECT_EQ(stream.failures(), failures);
    EXPECT_LT(now() - began, 2s);
}

TEST_P(Rails, Case22_ARailReturnsWithItsDevice) {
    port(a.nid(1)).set_present(false);
    stream.run(1s, 10ms);
    EXPECT_FALSE(a.status().interfaces[1].up);
    port(a.nid(1)).set_present(true);
    stream.run(3s, 10ms);
    EXPECT_NEAR(second_share(100ms), 0.5, 0.05);
    EXPECT_LT(stream.longest_gap, 100ms);
}

TEST_P(Rails, RemovingAnInterfaceUnderLoadFailsNothing) {
    stream.run(100us, 1us);
    ASSERT_TRUE(a.management().remove_interface(a.nid(1)));
    stream.run(100us, 1us);
    stream.run(1s, 10ms);
    EXPECT_EQ(a.management().nids(), std::vector{a.nid(0)});
    EXPECT_EQ(stream.failures(), 0U);
}

TEST_P(Rails, NamingAnInterfaceKeepsAMessageToThatPairOfNids) {
    const std::uint64_t before = sent_on(0);
    const Put put{.target = b.nid(1), .portal = 2, .via = InterfaceId{1}, .user = 1'000'000};
    const auto counting = std::exchange(a.on_event, nullptr);
    for (unsigned i = 0; i < 10; ++i) EXPECT_EQ(this->put(a, put).status, Errc::ok);
    a.on_event = counting;
    EXPECT_EQ(sent_on(0), before);
}

TEST_F(Sim, TheRailNearerTheShardIsPreferredUnlessTheNumaRangeCoversBoth) {
    SimNode &a = add_node(), &b = add_node();
    InterfaceSettings far = a.settings.interfaces[0];
    far.address = parse_nid("10.1.0.1@o2ib")->address();
    port(*far.address).hardware.traits.numa_node = 1;
    const Nid far_nid = a.management().add_interface(far).value();
    const auto sent_far = [&] {
        std::uint64_t sent = 0;
        for (const PathStatus& row : a.status().paths) sent += row.local == far_nid ? row.sent : 0;
        return sent;
    };
    Stream stream{*this, a, b, b.nid()};
    stream.run(500ms);
    EXPECT_LT(sent_far(), 5U);
    ASSERT_TRUE(a.management().set_global({.numa_range = 100}));
    stream.run(500ms);
    EXPECT_GT(sent_far(), 200U);
    stream.finish();
}

}  // namespace
}  // namespace ulnet::sim
