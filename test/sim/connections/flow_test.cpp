// Credits, turns among several connections, and the queues in which messages wait.

#include "sim/connections/cases.hpp"

namespace ulnet::sim {
namespace {

using wire::LnetType;

TEST_F(Connections, MessagesThatWaitedForAConnectionAreSpreadOverAllThatComeUp) {
    const NodeSpec spec{.tunables = {.conns_per_peer = 4, .extensions = false},
                        .global = no_discovery};
    SimNode &a = add_server(spec), &b = add_server(spec);
    expect_all(a, start_many(a, plain(b.nid()), 200));
    ASSERT_EQ(connections(a.nid(), b.nid()).size(), 4U);
    for (const Endpoint* end : connections(a.nid(), b.nid())) EXPECT_GE(end->frames_sent, 30U);
}

TEST_F(Connections, TheRotationSurvivesAnyConnectionClosingAndTheLostOneIsReplaced) {
    SimNode &a = add_server({.tunables = {.conns_per_peer = 4}}), &b = add_server();
    for (unsigned victim = 0; victim < 16; ++victim) {
        for (unsigned i = 0; i <= victim / 4; ++i)
            EXPECT_EQ(put(a, plain(b.nid())).status, Errc::ok);
        run_for(2s);
        ASSERT_EQ(connections(a.nid(), b.nid()).size(), 4U);
        a.stall_management(10ms);
        connections(a.nid(), b.nid())[victim % 4]->sever();
        run_for(100us);
        ASSERT_EQ(connections(a.nid(), b.nid()).size(), 3U);
        expect_even_rotation(a, b.nid());
        run_for(20ms);
        ASSERT_EQ(connections(a.nid(), b.nid()).size(), 4U);
        expect_even_rotation(a, b.nid());
    }
    EXPECT_EQ(record(a, b.nid()).reconnects, 16U);
}

TEST_F(Connections, EachLocalInterfaceHasItsOwnConnectionsParametersAndRaces) {
    SimNode& node = add_node({.rails = 3,
                              .tunables = {.peer_credits = 32, .conns_per_peer = 2},
                              .global = no_discovery});
    RawPeer& peer = add_peer();
    unsigned races = 0;
    peer.on_request = [&](RawConnection& each) {
        if (each.remote() == node.nid(1) && each.request.parameters.depth > 8) {
            return each.refuse(wire::RejectReason::queue_depth);
        }
        if (each.remote() == node.nid(2) && races++ < 3)
            return each.refuse(wire::RejectReason::race);
        each.accept();
    };
    for (const InterfaceId via : {InterfaceId{0}, InterfaceId{1}, InterfaceId{2}}) {
        EXPECT_EQ(put(node, {.target = peer.nid(), .portal = portal, .via = via}).status, Errc::ok);
    }
    run_for(1s);
    for (unsigned rail = 0; rail < 3; ++rail) {
        const RecordStatus status = record(node, peer.nid(), rail);
        EXPECT_EQ(status.connections, 2U);
        EXPECT_EQ(status.depth, rail == 1 ? 8U : 32U);
        EXPECT_EQ(status.races_lost, rail == 2 ? 3U : 0U);
    }
    for (Endpoint* end : connections(node.nid(0), peer.nid())) end->sever();
    run_for(1ms);
    EXPECT_EQ(node.counters().connections_closed, 2U);
}

TEST_F(Connections, AfterADisconnectSentMessagesFailAndUnsentOnesWaitForTheRedial) {
    const NodeSpec spec{.tunables = {.extensions = false},
                        .global = no_discovery,
                        .hardware = {.traits = {.max_redial_pause = 20ms}}};
    SimNode &a = add_server(spec), &b = add_server(spec);
    cross(a, b);
    run_for(2s);
    b.stall_shard(0, 1s);
    const auto users = start_many(a, acked(b.nid()), 20);
    run_for(1ms);
    const unsigned unsent = path(a, b.nid()).backlog;
    ASSERT_GE(unsent, 12U);
    b.kill();
    b.events.clear();
    for (auto user = users.begin(); user != users.end() - unsent; ++user) {
        const Event event = outcome(a, *user, 1ms);
        EXPECT_EQ(event.status, Errc::disconnected);
        EXPECT_TRUE(event.maybe_delivered);
    }

    run_for(4900ms);
    restart(b);
    const Tick back = now();
    expect_all(a, {users.end() - unsent, users.end()});
    EXPECT_LT(now() - back, 50ms);
    run_for(1ms);
    EXPECT_EQ(events_of(b, EventType::put).size(), unsent);
}

TEST_F(Connections, UnsentMessagesFailAfterFiveSecondsAndASideWithNoTrafficNeverRedials) {
    SimNode &a = add_server(), &b = add_server();
    cross(a, b);
    const std::uint64_t requests = way(a.nid(), b.nid()).requests;
    b.kill();
    run_for(20s);
    EXPECT_EQ(way(a.nid(), b.nid()).requests, requests);

    const Tick began = now();
    const Event event = put(a, acked(b.nid()));
    EXPECT_EQ(event.status, Errc::no_listener);
    EXPECT_FALSE(event.maybe_delivered);
    EXPECT_GE(now() - began, 5s);
    EXPECT_LT(now() - began, 5010ms);
}

TEST_F(Connections, Case11_CreditsComeBackAtEveryDepthWhenTrafficGoesOneWay) {
    SimNode& node = add_server({.tunables = {.peer_credits = 128, .peer_credits_hiw = 64}});
    for (const std::uint16_t version : {wire::version_2, wire::version_1}) {
        for (std::uint16_t depth = 4; depth <= 8; ++depth) {
            RawPeer& peer = add_peer();
            wire::Message request = peer.request_for(node.nid(), depth);
            request.version = version;
            RawConnection& connection = peer.connect(request);
            const int kept = version == wire::version_1 ? 1 : 0;
            for (unsigned sent = 0; sent < 100; ++sent) {
                ASSERT_TRUE(run_until([&] { return connection.credits > kept; }, 1ms))
                    << version << ' ' << depth << ' ' << sent;
                connection.send_lnet(connection.header(LnetType::put, portal));
            }
            EXPECT_GE(connection.received(wire::Type::noop).size(), 100U / depth - 1);
        }
    }
    run_for(1ms);
    EXPECT_EQ(events_of(node, EventType::put).size(), 1000U);
}

TEST_F(Connections, Case12_BothSidesOutOfCreditsNeitherDeadlockNorTradeNoopsForEver) {
    for (const Hardware& hardware :
         {Hardware{}, Hardware{.send_slots = 2}, Hardware{.traits = {.lends = true}}}) {
        for (const bool extensions : {true, false}) {
            const NodeSpec spec{.tunables = {.extensions = extensions}, .hardware = hardware};
            const std::array pair{&add_server(spec), &add_server(spec)};
            const Tick began = now();
            std::array<std::vector<std::uint64_t>, 2> users;
            for (unsigned i = 0; i < 200; ++i) {
                SimNode& node = *pair[i % 2];
                const Nid target = pair[1 - i % 2]->nid();
                const auto bytes = node.allocate(10'000);
                users[i % 2].push_back(start(node, Put{.target = target,
                                                       .portal = portal,
                                                       .ack = true,
                                                       .payload = bytes.first(5000)}));
                users[i % 2].push_back(start(node, Get{.target = target,
                                                       .portal = portal,
                                                       .exact = i % 4 < 2,
                                                       .sink = bytes.last(5000)}));
            }
            expect_all(*pair[0], users[0]);
            expect_all(*pair[1], users[1]);
            EXPECT_LT(now() - began, 50ms);

            run_for(1ms);
            const std::uint64_t frames = pair[0]->counters().frames_sent;
            run_for(10s);
            EXPECT_EQ(pair[0]->counters().frames_sent, frames);
        }
    }
}

// The simulated driver fails the test if a frame ever finds no receive buffer.
TEST_F(Connections, Case13_ACreditGoesBackOnlyAfterItsBufferIsPosted) {
    for (const bool extensions : {true, false}) {
        NodeSpec spec{.tunables = {.concurrent_sends = 16, .extensions = extensions}};
        spec.limits.operations = 4096;
        SimNode &a = add_server(spec), &b = add_server(spec);
        b.reads_events = false;
        const auto users = start_many(a, plain(b.nid()), 3000);
        run_for(10ms);
        EXPECT_GT(b.status().connections.at(0).frames_held, 0U);
        EXPECT_EQ(path(a, b.nid()).waiting, Waiting::credit);

        b.reads_events = true;
        while (b.events.size() < users.size() && failure().empty()) {
            b.stall_shard(0, random.between(0us, 40us));
            run_for(50us);
        }
        expect_all(a, users);
        expect_arrivals_in_order(b, users.size());
    }
}

/// A node with messages that wait for one thing.
class Waiters : public Connections, public testing::WithParamInterface<Waiting> {
protected:
    void SetUp() override {
        EXPECT_EQ(put(node, acked(peer.nid())).status, Errc::ok);
        peer.events.clear();
        block(true);
        run_for(1ms);
        // These use up the credits or the send slots.
        const bool gradual = GetParam() == Waiting::credit || GetParam() == Waiting::send_slot;
        Put unmatched{.target = peer.nid(), .portal = 2};
        if (gradual) first = start_many(node, unmatched, 8);
    }
    void block(bool blocked) {
        if (GetParam() == Waiting::resource) {
            port(node.nid()).limit(Resource::frames, blocked ? 0 : unlimited);
        } else if (GetParam() == Waiting::send_slot) {
            way(peer.nid(), node.nid()).cut = blocked;
        } else if (GetParam() == Waiting::connection) {
            way(node.nid(), peer.nid()).request_delay = 2s;
            std::ignore = blocked ? node.management().disconnect(peer.nid()) : Result<>{};
        } else if (blocked) {
            ASSERT_TRUE(peer.management().inject({.kind = Fault::Kind::withhold_credits}));
        } else {
            peer.management().clear_faults();
        }
    }
    std::vector<std::uint64_t> wait(std::uint32_t timeout_ms) {
        auto users = start_many(
            node, {.target = peer.nid(), .portal = portal, .timeout_ms = timeout_ms}, 20);
        run_for(1ms);
        EXPECT_EQ(path(node, peer.nid()).waiting, GetParam());
        return users;
    }
    void TearDown() override {
        block(false);
        for (const std::uint64_t user : first) outcome(node, user);
        Connections::TearDown();
    }

    const NodeSpec spec{.tunables = {.concurrent_sends = 4, .extensions = false},
                        .global = no_discovery};
    SimNode &node = add_server(spec), &peer = add_server(spec);
    std::vector<std::uint64_t> first;
};

TEST_P(Waiters, Case14_WakeInOrder) {
    const auto users = wait(0);
    run_for(500ms);
    block(false);
    expect_all(node, users);
    expect_arrivals_in_order(peer, users.size());
}

TEST_P(Waiters, Case14_KeepTheirDeadline) {
    const Tick began = now();
    for (const std::uint64_t user : wait(300)) {
        const Event event = outcome(node, user);
        EXPECT_EQ(event.status, Errc::timed_out);
        EXPECT_FALSE(event.maybe_delivered);
    }
    EXPECT_GE(now() - began, 300ms);
    EXPECT_LT(now() - began, 320ms);
    EXPECT_EQ(node.counters().timeouts, 20U);
    EXPECT_GE(logged_about(peer.nid(), "timed out"), 1U);
    EXPECT_LE(log.size(), 12U);
}

TEST_P(Waiters, Case14_FailWhenThePeerIsGoneForGood) {
    const auto users = wait(0);
    way(peer.nid(), node.nid()).cut = way(node.nid(), peer.nid()).cut = false;
    peer.kill();
    expect_all(node, users, Errc::no_listener);
    peer.start();
}

TEST_P(Waiters, Case14_FailWhenTheirInterfaceIsRemoved) {
    const auto users = wait(0);
    ASSERT_TRUE(node.management().remove_interface(node.nid()));
    for (const std::uint64_t user : users) EXPECT_FALSE(outcome(node, user, 2s).ok());
}

INSTANTIATE_TEST_SUITE_P(For, Waiters,
                         testing::Values(Waiting::connection, Waiting::credit, Waiting::send_slot,
                                         Waiting::resource),
                         [](const auto& each) {
                             std::string text = name(each.param);
                             std::ranges::replace(text, ' ', '_');
                             return text;
                         });

TEST_F(Connections, Case14_ALongChainOfFailuresNeedsNoStack) {
    NodeSpec spec;
    spec.limits.operations = 100'000;
    SimNode& node = add_node(spec);
    unsigned failures = 0;
    node.on_event = [&](unsigned, const Event& event) {
        failures += event.status == Errc::no_listener ? 1 : 0;
    };
    start_many(node, plain(Nid{node.nid().value + 1}), spec.limits.operations);
    run_for(10ms);
    EXPECT_EQ(failures, spec.limits.operations);
}

TEST_F(Connections, TheAnswerToALoneMessageLeavesAtOnceAndWhatFollowsIsPackedBehindIt) {
    SimNode &asker = add_server(), &node = add_server();
    cross(asker, node);
    run_for(1ms);
    asker.events.clear();
    const auto frames = [&] { return node.counters().frames_sent; };
    const std::uint64_t before = frames();
    std::vector<std::uint64_t> users;
    node.on_event = [&](unsigned, const Event& event) {
        if (event.type != EventType::put) return node.events.push_back(event);
        users = start_many(node, plain(asker.nid()), 3);
        EXPECT_EQ(frames() - before, 1U);
    };
    EXPECT_EQ(put(asker, plain(node.nid())).status, Errc::ok);
    expect_arrivals_in_order(asker, 3);
    EXPECT_EQ(frames() - before, 2U);
    expect_all(node, users);
    node.on_event = nullptr;
}

TEST_F(Connections, AStarvedPathIsRetriedAndThenParkedAtNoCost) {
    SimNode &node = add_server({.tunables = {.max_retransmits = 5}}), &peer = add_server();
    cross(node, peer);
    run_for(1ms);
    port(node.nid()).limit(Resource::frames, 0);
    const std::uint64_t user = start(node, plain(peer.nid()));
    run_for(50ms);
    EXPECT_TRUE(path(node, peer.nid()).delayed);
    const Counters parked = node.counters();
    EXPECT_EQ(parked.retransmits, 5U);
    EXPECT_EQ(parked.delays, 1U);

    run_for(5s);
    EXPECT_EQ(node.counters().retransmits, parked.retransmits);
    EXPECT_LE(node.counters().passes - parked.passes, 60U);
    port(node.nid()).limit(Resource::frames, 1);
    EXPECT_EQ(outcome(node, user, 100us).status, Errc::ok);
}

TEST_F(Connections, ParkedPathsTakeTurnsAtWhatAnotherConnectionFrees) {
    SimNode& node = add_server({.tunables = {.max_retransmits = 0, .extensions = false}});
    std::vector<SimNode*> peers;
    for (unsigned i = 0; i < 4; ++i) {
        peers.push_back(&add_server());
        EXPECT_EQ(put(node, acked(peers.back()->nid())).status, Errc::ok);
        peers.back()->events.clear();
    }
    run_for(1ms);
    port(node.nid()).limit(Resource::frames, 1);
    std::vector<std::uint32_t> turns;
    on_frame = [&](const Endpoint& from, std::span<const std::byte>) {
        if (from.local.address == node.nid().address()) turns.push_back(from.remote.address);
    };
    std::vector<std::vector<std::uint64_t>> users;
    users.reserve(peers.size());
    for (SimNode* peer : peers) users.push_back(start_many(node, plain(peer->nid()), 20));
    for (const auto& some : users) expect_all(node, some);
    on_frame = nullptr;

    ASSERT_EQ(turns.size(), 80U);
    for (auto round = turns.begin(); round != turns.end(); round += 4)
        EXPECT_EQ(std::set(round, round + 4).size(), 4U);
    for (SimNode* peer : peers) expect_arrivals_in_order(*peer, 20);
    EXPECT_GT(node.counters().delays, 0U);
}

TEST_F(Connections, ATransferThatLacksAWindowIsWokenWhenItsHolderClosesOrTimesOut) {
    SimNode &node = add_server({.tunables = {.max_retransmits = 2}}), &peer = add_server();
    port(node.nid()).limit(Resource::windows, 1);
    for (const bool closes : {true, false}) {
        RawPeer& mute = add_peer();
        const std::uint64_t holder = start(node, Get{.target = mute.nid(),
                                                     .portal = portal,
                                                     .exact = true,
                                                     .timeout_ms = 500,
                                                     .sink = node.allocate(5000)});
        run_for(1ms);
        const std::uint64_t waiter =
            start(node, Get{.target = peer.nid(), .portal = portal, .sink = node.allocate(5000)});
        run_for(10ms);
        EXPECT_TRUE(path(node, peer.nid()).delayed);
        if (closes) mute.connections.back().close();
        EXPECT_EQ(outcome(node, holder).status, closes ? Errc::disconnected : Errc::timed_out);
        EXPECT_EQ(outcome(node, waiter, 1ms).status, Errc::ok);
    }
}

TEST_F(Connections, GetsLeaveAWindowForTheRepliesThatTheirTargetMustSendFirst) {
    SimNode& node =
        add_server({.tunables = {.extensions = false}, .hardware = {.traits = {.max_grants = 2}}});
    NodeSpec small;
    small.limits.operations = 8;
    SimNode& peer = add_server(small);
    cross(node, peer);
    port(node.nid()).limit(Resource::windows, 2);
    const Tick began = now();
    std::vector<std::uint64_t> users;
    Get get{.target = peer.nid(), .portal = portal, .sink = node.allocate(5000)};
    for (unsigned i = 0; i < 200; ++i) {
        get.exact = i % 8 >= 6;
        users.push_back(start(node, get));
    }
    expect_all(node, users);
    EXPECT_LT(now() - began, 100ms);
}

}  // namespace
}  // namespace ulnet::sim
