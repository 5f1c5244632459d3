#include <ulnet/ping.hpp>

#include "sim/fixture.hpp"

namespace ulnet::sim {
namespace {

class Discovery : public Sim, public testing::WithParamInterface<bool> {
protected:
    SimNode& add(NodeSpec spec = {}) {
        spec.tunables.extensions = GetParam();
        SimNode& node = add_node(std::move(spec));
        node.serve({.portal = 1, .user = 1});
        return node;
    }
    Errc greet(SimNode& from, Nid to) {
        return put(from, {.target = to, .portal = 1, .ack = true}).status;
    }
    PingReply ping(SimNode& from, Nid to, std::size_t room = 1024) {
        const auto sink = from.allocate(room);
        const Event event = get(from, {.target = to, .match_bits = ping_match_bits, .sink = sink});
        EXPECT_EQ(event.status, Errc::ok);
        return parse_ping_reply(sink.first(event.length)).value();
    }
};

INSTANTIATE_TEST_SUITE_P(Extensions, Discovery, testing::Bool());

TEST_P(Discovery, APingListsEveryInterfaceWithItsStateAndThePrimaryFirst) {
    SimNode &a = add(), &b = add({.rails = 2});
    port(b.nid(1)).set_link(false);
    for (const std::size_t room : {1024, 8192}) {
        const PingReply reply = ping(a, b.nid(), room);
        ASSERT_EQ(reply.interfaces.size(), 2U);
        EXPECT_EQ(std::tuple(reply.interfaces[0].nid, reply.interfaces[0].up),
                  std::tuple(b.nid(0), true));
        EXPECT_EQ(std::tuple(reply.interfaces[1].nid, reply.interfaces[1].up),
                  std::tuple(b.nid(1), false));
        EXPECT_TRUE(reply.multi_rail && reply.discovery && !reply.router && reply.complete);
    }
    EXPECT_FALSE(ping(a, b.nid(), 48).complete);
}

TEST_P(Discovery, BothSidesKnowAllOfTheOthersNidsBeforeTheFirstMessageArrives) {
    SimNode &a = add({.rails = 2}), &b = add({.rails = 2});
    b.serve({.portal = 2, .peer = a.nid(1)});
    EXPECT_EQ(put(a, {.target = b.nid(1), .portal = 2, .ack = true}).status, Errc::ok);
    EXPECT_EQ(b.events.front().peer, a.nid(0));
    for (SimNode* node : {&a, &b}) {
        for (const PathStatus& row : node->status().paths) {
            EXPECT_EQ(row.primary, (node == &a ? b : a).nid(0));
            EXPECT_TRUE(row.discovered && row.multi_rail);
        }
    }
}

TEST_P(Discovery, ShmNidsAreNeverShownToAnRdmaPeer) {
    SimNode &a = add(), &b = add({.nids = {*parse_nid("7@shm"), *parse_nid("10.0.0.2@o2ib")}});
    const PingReply reply = ping(a, b.nid(1));
    ASSERT_EQ(reply.interfaces.size(), 1U);
    EXPECT_EQ(reply.interfaces[0].nid, b.nid(1));
}

TEST_P(Discovery, APeerWithDiscoveryOffIsSpokenToFromOneNidAndAtOneNid) {
    SimNode &a = add({.rails = 2}), &b = add({.rails = 2, .global = {.discovery = false}});
    for (unsigned i = 0; i < 6; ++i) {
        EXPECT_EQ(greet(a, b.nid(1)), Errc::ok);
        run_for(1s);
    }
    for (const Event& event : b.events) {
        EXPECT_EQ(event.source, a.nid(0));
        EXPECT_EQ(b.shard().nid(event.interface), b.nid(1));
    }
}

TEST_P(Discovery, MessagesFailUnsentIfThePeerNeverAnswersThePing) {
    SimNode& a = add({.global = {.transaction_timeout = 5}});
    RawPeer& mute = add_peer();
    mute.answers_discovery = false;
    const Tick began = now();
    const Event event = put(a, {.target = mute.nid(), .portal = 1, .timeout_ms = 60'000});
    EXPECT_EQ(event.status, Errc::timed_out);
    EXPECT_FALSE(event.maybe_delivered);
    EXPECT_LT(now() - began, 6s);
    mute.answers_discovery = true;
    EXPECT_EQ(put(a, {.target = mute.nid(), .portal = 1}).status, Errc::ok);
}

TEST_P(Discovery, AnInterfaceAddedOrRemovedWhileRunningIsPushedToPeers) {
    SimNode &a = add(), &b = add();
    ASSERT_EQ(greet(a, b.nid()), Errc::ok);
    InterfaceSettings second = b.settings.interfaces[0];
    second.address = parse_nid("10.1.0.2@o2ib")->address();
    const Nid added = b.management().add_interface(second).value();
    for (unsigned i = 0; i < 6; ++i) {
        run_for(200ms);
        EXPECT_EQ(greet(a, b.nid()), Errc::ok);
    }
    EXPECT_EQ(path(a, added).primary, b.nid());
    EXPECT_GT(path(a, added).sent, 1U);

    ASSERT_TRUE(b.management().remove_interface(added));
    run_for(1s);
    EXPECT_EQ(path(a, added).primary, added);
    for (unsigned i = 0; i < 4; ++i) EXPECT_EQ(greet(a, b.nid()), Errc::ok);
}

TEST_P(Discovery, ARestartedPeerLearnsOfThisNodeAgain) {
    SimNode &a = add({.rails = 2}), &b = add();
    ASSERT_EQ(greet(a, b.nid()), Errc::ok);
    b.kill();
    b.start();
    b.serve({.portal = 1});
    run_for(10ms);
    for (unsigned i = 0; i < 6; ++i) {
        b.events.clear();
        EXPECT_EQ(greet(a, b.nid()), Errc::ok);
        run_for(500ms);
    }
    for (const PathStatus& row : b.status().paths) EXPECT_EQ(row.primary, a.nid(0));
}

TEST_P(Discovery, AConfiguredPeerIsReachedThoughTheNidNamedIsDead) {
    SimNode& b = add({.rails = 2});
    SimNode& a = add({.peers = {{b.nids()}}});
    port(b.nid(0)).set_link(false);
    EXPECT_EQ(greet(a, b.nid(0)), Errc::ok);
    EXPECT_EQ(a.management().settings().peers, a.settings.peers);
}

TEST_P(Discovery, AllOfAPeersNidsEndUpOnOneShardAndNoMessageIsLostOnTheWay) {
    SimNode &a = add({.shards = 2}), &b = add({.rails = 2});
    for (unsigned rail = 0; rail < 2; ++rail) {
        ASSERT_EQ(a.management().place(b.nid(rail), rail), rail);
        ping(a, b.nid(rail));
    }
    for (unsigned i = 0; i < 100; ++i) {
        EXPECT_EQ(put(a, {.target = b.nid((i + 1) % 2), .portal = 1, .ack = true}, i % 2).status,
                  Errc::ok);
        run_for(20ms);
    }
    EXPECT_EQ(b.events.size(), 100U);
    const Status status = a.status();
    EXPECT_EQ(status.connections.size(), 2U);
    for (const ConnectionStatus& row : status.connections) EXPECT_EQ(row.shard, 0U);
}

TEST_F(Sim, APushThatMakesNoSenseIsAcknowledgedAndProvokesAPing) {
    SimNode& a = add_node();
    RawPeer& peer = add_peer();
    peer.answers_discovery = false;
    RawConnection& connection = peer.connect(a.nid());
    wire::LnetHeader push = connection.header(wire::LnetType::put, ping_portal, ping_match_bits);
    push.handle = {1, 2};
    connection.send_lnet(push, Bytes(40));
    run_for(10ms);
    const auto answers = connection.received(wire::Type::immediate);
    ASSERT_EQ(answers.size(), 2U);
    EXPECT_EQ(std::tuple(answers[0].lnet.type, answers[0].lnet.length),
              std::tuple(wire::LnetType::ack, 40U));
    EXPECT_TRUE(answers[0].lnet.handle == push.handle);
    EXPECT_EQ(answers[1].lnet.type, wire::LnetType::get);
}

}  // namespace
}  // namespace ulnet::sim
