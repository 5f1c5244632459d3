// Queue depths and fragment limits, and what a peer record remembers of them.

#include "lnd/peer_record.hpp"
#include "sim/connections/cases.hpp"

namespace ulnet::sim {
namespace {

using wire::RejectReason;

TEST_F(Connections, Case07_UnequalDepthsMeetAtTheSmallerWhicheverSideDials) {
    for (const bool deep_dials : {true, false}) {
        SimNode &deep = add_server({.tunables = {.peer_credits = 128}}), &shallow = add_server();
        EXPECT_EQ(
            (deep_dials ? put(deep, acked(shallow.nid())) : put(shallow, acked(deep.nid()))).status,
            Errc::ok);
        EXPECT_EQ(deep.status().connections.at(0).depth, 8U);

        // The record outlives the connection, so the next needs no refusal to get there.
        ASSERT_TRUE(deep.management().disconnect(shallow.nid()));
        run_for(1s);
        const std::uint64_t before = way(deep.nid(), shallow.nid()).requests;
        EXPECT_EQ(put(deep, acked(shallow.nid())).status, Errc::ok);
        EXPECT_EQ(way(deep.nid(), shallow.nid()).requests, before + 1);
    }
}

TEST_F(Connections, Case07_SmallerLimitsAreAcceptedAndLargerOnesRefusedWithOurs) {
    SimNode& node = add_node({.tunables = {.peer_credits = 16}});
    RawPeer& peer = add_peer();
    for (const std::uint16_t fragments : {257, 256, 32}) {
        const RawConnection& made = peer.connect(peer.request_for(node.nid(), 8, fragments));
        EXPECT_EQ(made.answer.parameters.max_fragments, fragments);
        EXPECT_EQ(made.answer.parameters.depth, 8U);
    }
    const auto refusal = [&](std::uint16_t depth, std::uint16_t fragments) {
        return peer.connect(peer.request_for(node.nid(), depth, fragments))
            .reject.value_or(wire::Reject{});
    };
    EXPECT_EQ(refusal(128, 256).reason, RejectReason::queue_depth);
    EXPECT_EQ(refusal(128, 256).parameters.depth, 16U);
    EXPECT_EQ(refusal(8, 258).reason, RejectReason::fragments);
    EXPECT_EQ(refusal(8, 258).parameters.max_fragments, 257U);
}

TEST_F(Connections, Case07_OfferedLimitsAreRememberedUntilThePeerRestarts) {
    SimNode& node = add_node({.tunables = {.peer_credits = 128}});
    RawPeer& peer = add_peer();
    peer.on_request = [&](RawConnection& each) {
        const wire::ConnectionParameters limits{8, 32, 4096}, &asked = each.request.parameters;
        if (asked.depth > limits.depth) return each.refuse(RejectReason::queue_depth, limits);
        if (asked.max_fragments > limits.max_fragments)
            return each.refuse(RejectReason::fragments, limits);
        each.accept();
    };
    for (const std::size_t requests : {3, 4}) {
        EXPECT_EQ(put(node, plain(peer.nid())).status, Errc::ok);
        EXPECT_EQ(peer.connections.size(), requests);
        peer.connections.back().close();
        run_for(1s);
    }
    EXPECT_EQ(record(node, peer.nid()).max_fragments, 32U);

    peer.restart();
    peer.on_request = [&](RawConnection& each) {
        each.request.destination_stamp == peer.incarnation ? each.accept()
                                                           : each.refuse(RejectReason::stale);
    };
    EXPECT_EQ(put(node, plain(peer.nid())).status, Errc::ok);
    EXPECT_EQ(peer.connections.back().request.parameters.depth, 128U);
    EXPECT_EQ(peer.connections.back().request.parameters.max_fragments, 256U);
}

TEST_F(Connections, Case07_AnOfferThatIsNoImprovementEndsTheNegotiation) {
    SimNode& node = add_node();
    for (const RejectReason reason : {RejectReason::queue_depth, RejectReason::fragments}) {
        RawPeer& peer = add_peer();
        peer.on_request = [&](RawConnection& each) {
            each.refuse(reason, each.request.parameters);
        };
        EXPECT_EQ(put(node, plain(peer.nid())).status, Errc::rejected);
        EXPECT_EQ(peer.connections.size(), 1U);
        EXPECT_EQ(logged_about(peer.nid(), wire::name(reason)), 1U);
    }
}

TEST_F(Connections, Case07_APeerWhoseOffersGoRoundInCirclesIsGivenUp) {
    SimNode& node = add_node({.tunables = {.timeout = 5}});
    RawPeer& peer = add_peer();
    peer.on_request = [&](RawConnection& each) {
        each.refuse(
            RejectReason::fragments,
            {8, static_cast<std::uint16_t>(each.request.parameters.max_fragments ^ 1), 4096});
    };
    EXPECT_EQ(outcome(node, start(node, plain(peer.nid())), 6s).status, Errc::rejected);
}

TEST_F(Connections, AnInboundRequestTeachesAnOutboundAttemptThatIsStillLookingUp) {
    SimNode& node = add_node({.tunables = {.peer_credits = 64}});
    RawPeer& peer = add_peer();
    way(node.nid(), peer.nid()).resolve_delay = 10ms;
    const std::uint64_t user = start(node, plain(peer.nid()));
    run_for(1ms);
    peer.connect(peer.request_for(node.nid(), 16, 32));
    EXPECT_EQ(outcome(node, user).status, Errc::ok);
    run_for(20ms);
    ASSERT_EQ(peer.connections.size(), 2U);
    EXPECT_EQ(peer.connections[1].request.parameters.depth, 16U);
    EXPECT_EQ(peer.connections[1].request.parameters.max_fragments, 32U);
}

TEST(PeerRecords, KeepTheAgreedTermsDespiteALateRequestOfAFormerIncarnation) {
    const lnd::Identity local{.tunables = {.peer_credits = 64}};
    lnd::PeerRecord record;
    record.admit(local, {.source_stamp = 1, .parameters = {32, 256}}, true, false);
    record.on_established({.depth = 8, .max_fragments = 32, .remote_stamp = 2});
    EXPECT_EQ(record.depth(local), 8U);
    EXPECT_EQ(record.max_fragments(), 32U);
}

TEST_F(Connections, RecordsOutliveTheirConnectionsUpToTheLimitOnPeers) {
    NodeSpec spec;
    spec.limits.peers = 4;
    SimNode& node = add_node(spec);
    std::vector<Nid> met;
    for (unsigned i = 0; i < 10; ++i) {
        RawPeer& peer = add_peer();
        met.push_back(peer.nid());
        EXPECT_EQ(put(node, plain(peer.nid())).status, Errc::ok);
        peer.connections.back().close();
        run_for(1ms);
    }
    std::vector<Nid> remembered;
    for (const RecordStatus& each : node.status().records) remembered.push_back(each.remote);
    EXPECT_EQ(remembered, std::vector(met.end() - 4, met.end()));
}

TEST_F(Connections, Case08_AQueuePairThatIsTooBigLowersTheDepthOnEitherSide) {
    const NodeSpec roomy{.tunables = {.peer_credits = 64}};
    NodeSpec cramped = roomy;
    cramped.hardware.max_depth = 20;
    for (const bool dials : {true, false}) {
        SimNode &node = add_server(cramped), &peer = add_server(roomy);
        EXPECT_EQ((dials ? put(node, acked(peer.nid())) : put(peer, acked(node.nid()))).status,
                  Errc::ok);
        const unsigned depth = node.status().connections.at(0).depth;
        EXPECT_GE(depth, 17U);
        EXPECT_LE(depth, 20U);
        EXPECT_EQ(peer.status().connections.at(0).depth, depth);
        EXPECT_EQ(record(node, peer.nid()).depth, depth);
        EXPECT_EQ(logged_about(peer.nid(), "depth"), 1U);
    }
}

TEST_F(Connections, Case08_BelowTheLeastDepthTheConnectionIsRefusedCleanly) {
    SimNode &node = add_server({.hardware = {.max_depth = 7}}), &peer = add_server();
    EXPECT_EQ(put(node, acked(peer.nid())).status, Errc::device_failure);
    EXPECT_EQ(put(peer, acked(node.nid())).status, Errc::rejected);
    run_for(1ms);
    EXPECT_EQ(node.holdings().channels, 0U);
    EXPECT_GE(logged_about(peer.nid(), "no lane so deep"), 1U);
}

}  // namespace
}  // namespace ulnet::sim
