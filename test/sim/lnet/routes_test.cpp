#include "sim/lnet/forwarder.hpp"

namespace ulnet::sim {
namespace {

Nid near_nid(unsigned host) { return Nid::of(Net::of(NetType::o2ib), 0x0a000000 + host); }
Nid far_nid(unsigned host) { return Nid::of(Net::of(NetType::o2ib, 1), 0x0a010000 + host); }

/// Two nodes on different nets, with two routers between them.
class Routes : public Sim {
protected:
    void SetUp() override {
        b.serve({.portal = 1, .buffer = buffer, .access = Access::both, .manage_remote = true});
        run_for(200ms);
    }

    static NodeSpec spec(Nid (*local)(unsigned), Net remote) {
        return {.shards = 2,
                .nids = {local(1)},
                .tunables = {.extensions = false},
                .routes = {{remote, local(101)}, {remote, local(102)}}};
    }
    Errc greet(unsigned shard = 0) {
        return put(a, {.target = b.nid(), .portal = 1, .ack = true, .timeout_ms = 20'000}, shard)
            .status;
    }
    void greet_often() {
        first.requests = second.requests = 0;
        for (unsigned i = 0; i < 10; ++i) EXPECT_EQ(greet(), Errc::ok);
    }

    Forwarder first{*this, near_nid(101), far_nid(101)}, second{*this, near_nid(102), far_nid(102)};
    SimNode& a = add_node(spec(near_nid, far_nid(1).net()));
    SimNode& b = add_node(spec(far_nid, near_nid(1).net()));
    const std::span<std::byte> buffer = b.allocate(max_payload);
};

TEST_F(Routes, PutsAndGetsOfEverySizeCrossARouterFromAnyShard) {
    unsigned shard = 0;
    for (const std::size_t size : {0, 1, 3976, 3977, 65537, 1 << 20}) {
        shard ^= 1;
        const auto sink = a.allocate(size);
        const Put put{
            .target = b.nid(), .portal = 1, .ack = true, .payload = fill(a.allocate(size), size)};
        EXPECT_EQ(this->put(a, put, shard).status, Errc::ok);
        EXPECT_EQ(b.events.back().peer, a.nid());
        EXPECT_EQ(
            get(a, {.target = b.nid(), .portal = 1, .exact = true, .sink = sink}, shard).status,
            Errc::ok);
        EXPECT_TRUE(holds_pattern(sink, size)) << size;
    }
}

TEST_F(Routes, EqualGatewaysTakeTurnsAndALowerPriorityValueWins) {
    greet_often();
    EXPECT_EQ(first.requests, 5U);
    ASSERT_TRUE(a.management().remove_route(b.nid().net(), near_nid(101)));
    ASSERT_TRUE(a.management().add_route({b.nid().net(), near_nid(101), -1, 1}));
    run_for(1ms);
    greet_often();
    EXPECT_EQ(first.requests, 0U);
}

TEST_F(Routes, TrafficLeavesAGatewayThatHasDiedAndReturnsWhenItDoes) {
    first.side(0).on_request = [](RawConnection& request) {
        request.refuse(wire::RejectReason::fatal);
    };
    first.side(0).established().front()->close();
    run_for(1ms);
    greet_often();
    EXPECT_EQ(second.requests, 10U);
    EXPECT_FALSE(a.status().routes[0].up);

    first.side(0).on_request = nullptr;
    run_for(10s);
    EXPECT_TRUE(a.status().routes[0].up);
    greet_often();
    EXPECT_EQ(first.requests, 5U);
}

TEST_F(Routes, ARouteIsDeadWhileItsGatewaySaysThatItCannotForward) {
    first.set_routing(false);
    second.side(0).ping_interfaces[1].up = false;
    run_for(61s);
    EXPECT_EQ(greet(), Errc::no_route);
    first.set_routing(true);
    run_for(61s);
    greet_often();
    EXPECT_EQ(first.requests, 10U);
}

TEST_F(Routes, EveryGatewayIsPingedEachMinute) {
    const std::uint64_t before = path(a, near_nid(101)).sent;
    run_for(310s);
    EXPECT_EQ(path(a, near_nid(101)).sent - before, 5U);
}

TEST_F(Routes, WithDropAsymRouteAMessageThroughAnUnlistedGatewayIsDropped) {
    ASSERT_EQ(greet(), Errc::ok);
    ASSERT_TRUE(b.management().remove_route(a.nid().net(), far_nid(101)));
    ASSERT_TRUE(a.management().remove_route(b.nid().net(), near_nid(102)));
    run_for(1ms);
    EXPECT_EQ(greet(), Errc::ok);
    ASSERT_TRUE(b.management().set_global({.drop_asym_route = true}));
    run_for(1ms);
    EXPECT_EQ(greet(), Errc::timed_out);
}

TEST_F(Routes, ARouteThatCouldNotWorkIsRefused) {
    EXPECT_EQ(a.management().add_route({b.nid().net(), near_nid(101)}).error().code,
              Errc::already_exists);
    EXPECT_EQ(a.management().add_route({Net::of(NetType::o2ib, 5), far_nid(101)}).error().code,
              Errc::no_route);
    EXPECT_EQ(a.management().remove_route(b.nid().net(), near_nid(103)).error().code,
              Errc::not_found);
}

}  // namespace
}  // namespace ulnet::sim
