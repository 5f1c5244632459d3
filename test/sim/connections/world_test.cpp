// The simulator itself: it carries traffic, and it notices what it promises to.

#include "sim/fixture.hpp"

namespace ulnet::sim {
namespace {

TEST_F(Sim, APutArrivesOnEveryKindOfDevice) {
    for (const bool lends : {false, true}) {
        const Hardware hardware{.traits = {.lends = lends}};
        SimNode &a = add_node({.hardware = hardware}),
                &b = add_node({.shards = 2, .hardware = hardware});
        const auto sink = b.allocate(10'000);
        b.serve({.portal = 1, .buffer = sink});
        const Event event = put(a, {.target = b.nid(),
                                    .portal = 1,
                                    .ack = true,
                                    .payload = fill(a.allocate(sink.size()), 7)});
        EXPECT_EQ(event.status, Errc::ok);
        EXPECT_TRUE(holds_pattern(sink, 7));
    }
}

TEST_F(Sim, AScriptedPeerTradesMessagesWithANode) {
    SimNode& node = add_node();
    RawPeer& peer = add_peer();
    const auto sink = node.allocate(8);
    node.serve({.portal = 1, .buffer = sink});

    RawConnection& connection = peer.connect(node.nid());
    Bytes payload(8);
    connection.send_lnet(connection.header(wire::LnetType::put, 1), fill(payload, 3));
    EXPECT_EQ(put(node, {.target = peer.nid(), .portal = 2}).status, Errc::ok);

    EXPECT_TRUE(holds_pattern(sink, 3));
    ASSERT_EQ(connection.received(wire::Type::immediate).size(), 1U);
    EXPECT_EQ(connection.received(wire::Type::immediate)[0].lnet.portal, 2U);
}

TEST(SimWorld, FailsWhenALaneIsUsedAgainstTheContract) {
    World world;
    SimNode& node = world.add_node();
    RawPeer& peer = world.add_peer();
    peer.connect(node.nid());
    world.run_for(1ms);
    ASSERT_EQ(world.failure(), "");
    world.connections(node.nid(), peer.nid()).at(0)->send(8);
    EXPECT_NE(world.failure().find("send without an open frame"), std::string::npos);
}

}  // namespace
}  // namespace ulnet::sim
