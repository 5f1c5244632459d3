// Races, refusals, restarts and stray events.

#include "sim/connections/cases.hpp"

namespace ulnet::sim {
namespace {

using wire::RejectReason;

Nid ip(const std::string& address) { return parse_nid(address + "@o2ib").value(); }

TEST_F(Connections, Case01_ARaceEndsWhenTheWinnersOwnRequestHangs) {
    for (const bool extensions : {true, false}) {
        const NodeSpec spec{.tunables = {.extensions = extensions}};
        SimNode &loser = add_server(spec), &winner = add_server(spec);
        way(winner.nid(), loser.nid()).loses_requests = true;
        const std::uint64_t queued = start(winner, acked(loser.nid()));
        run_for(1ms);

        EXPECT_EQ(outcome(loser, start(loser, acked(winner.nid())), 3s).status, Errc::ok);
        EXPECT_EQ(outcome(winner, queued, 1ms).status, Errc::ok);
        // The win wish ends it after 10 losses, and the counter after 20.
        EXPECT_EQ(record(winner, loser.nid()).races_won, extensions ? 10U : 20U);
        EXPECT_EQ(logged_about(loser.nid(), "race"), 1U);
        run_for(3s);
        EXPECT_EQ(winner.holdings().channels, 1U);
    }
}

TEST_F(Connections, ANodeThatKeepsLosingWishesToWinAndOutlastsAPeerThatIgnoresIt) {
    SimNode& node = add_node();
    RawPeer& kernel = add_peer();
    kernel.on_request = [&](RawConnection& each) {
        kernel.connections.size() <= 20 ? each.refuse(RejectReason::race) : each.accept();
    };
    EXPECT_EQ(put(node, plain(kernel.nid())).status, Errc::ok);
    ASSERT_EQ(kernel.connections.size(), 21U);
    for (std::size_t i = 0; i < kernel.connections.size(); ++i) {
        EXPECT_EQ((kernel.connections[i].request.credits & wire::win_wish) != 0, i >= 10) << i;
    }
}

TEST_F(Connections, Case02_ARaceConvergesWhenTheEndsRankEachOtherDifferently) {
    using Rule = std::optional<KernelRule>;
    const std::array<Rule, 3> rules{std::nullopt, KernelRule::before_2_16, KernelRule::from_2_16};
    default_way = {.latency = 1ms, .jitter = 0us};
    const auto add = [&](const std::string& address, Rule rule) -> SimNode& {
        SimNode& node = add_server({.nids = {ip(address)}, .tunables = {.extensions = !rule}});
        if (rule) race_as_kernel(node, *rule);
        return node;
    };
    for (unsigned pairing = 0; pairing < 9; ++pairing) {
        SCOPED_TRACE(pairing);
        const std::string prefix = "10." + std::to_string(pairing);
        SimNode &a = add(prefix + ".0.2", rules[pairing / 3]),
                &b = add(prefix + ".1.1", rules[pairing % 3]);
        const Tick began = now();
        cross(a, b);
        EXPECT_LT(now() - began, 3s);
        run_for(1s);
        EXPECT_LE(connections(a.nid(), b.nid()).size(), 2U);
        expect_even_rotation(a, b.nid());
    }
}

TEST_F(Connections, Case02_AStockPeerIsRefusedOnlyIfBothKernelRulesAgree) {
    SimNode& node = add_node({.nids = {ip("10.0.1.5")}});
    for (const auto& [address, refused] : {std::pair{"10.0.0.4", true},
                                           {"10.0.0.6", false},
                                           {"10.0.2.4", false},
                                           {"10.0.2.6", false}}) {
        RawPeer& kernel = add_peer(ip(address));
        kernel.on_request = [](RawConnection&) {};
        const std::uint64_t user = start(node, plain(kernel.nid()));
        run_for(1ms);
        const RawConnection& inbound = kernel.connect(node.nid());
        EXPECT_EQ(inbound.reject && inbound.reject->reason == RejectReason::race, refused)
            << address;
        kernel.connections.front().accept();
        EXPECT_EQ(outcome(node, user).status, Errc::ok);
    }
}

TEST_F(Connections, Case03_CrossedConnectsSettleAndAllCarryTraffic) {
    for (const auto& [mine, theirs] : {std::pair{4U, 4U}, {4U, 1U}, {1U, 4U}}) {
        for (const bool troubled : {false, true}) {
            SimNode& a = add_server(
                {.tunables = {.peer_credits = troubled ? 32U : 8U, .conns_per_peer = mine}});
            SimNode& b = add_server({.tunables = {.conns_per_peer = theirs}});
            if (troubled) {
                ASSERT_TRUE(
                    a.management().inject({.kind = Fault::Kind::reject_connects, .count = 2}));
            }
            cross(a, b);
            run_for(2s);
            const std::vector<Endpoint*> settled = connections(a.nid(), b.nid());
            EXPECT_GE(settled.size(), 4U);
            EXPECT_LE(settled.size(), mine + theirs);
            expect_even_rotation(a, b.nid());
            run_for(10s);
            EXPECT_EQ(a.holdings().channels, settled.size());
            EXPECT_EQ(connections(a.nid(), b.nid()), settled);
        }
    }
}

TEST_F(Connections, Case04_OurOwnDeadlineEndsAConnectIntoSilence) {
    SimNode &node = add_server(), &deaf = add_server(), &unknown = add_server();
    way(node.nid(), deaf.nid()).loses_requests = true;
    way(node.nid(), unknown.nid()).resolve_delay = 10min;
    for (const Nid target : {deaf.nid(), unknown.nid()}) {
        const Tick began = now();
        const auto users = start_many(node, acked(target), 3);
        expect_others_are_served(node);
        expect_all(node, users, Errc::timed_out);
        EXPECT_LT(now() - began, 13s);
        EXPECT_EQ(logged_about(target, "cannot connect"), 1U);
        EXPECT_EQ(record(node, target).attempts, 0U);
    }
}

TEST_F(Connections, Case04_ASendToAPeerThatWasNeverReachedAndHasNoListenerFailsAtOnce) {
    SimNode& node = add_node();
    const Nid nobody = ip("10.9.9.9");
    const Tick began = now();
    for (const std::uint64_t user : start_many(node, acked(nobody), 5)) {
        const Event event = outcome(node, user);
        EXPECT_EQ(event.status, Errc::no_listener);
        EXPECT_FALSE(event.maybe_delivered);
    }
    EXPECT_LT(now() - began, 1ms);
    run_for(10s);
    EXPECT_EQ(way(node.nid(), nobody).requests, 1U);
    EXPECT_EQ(logged_about(nobody, "nobody is listening"), 1U);
}

TEST_F(Connections, Case04_AnEarlierFailureDoesNotSlowTheNextSendToAPeerWithNoListener) {
    SimNode& node = add_node();
    for (unsigned i = 0; i < 40; ++i) {
        const Tick began = now();
        EXPECT_EQ(put(node, acked(ip("10.9.9.9"))).status, Errc::no_listener);
        EXPECT_LE(now() - began, 101ms);
    }
}

TEST_F(Connections, Case05_EndlessRefusalsAreRetriedOneAtATimeWithCappedJitteredPauses) {
    for (const RejectReason reason : {RejectReason::race, RejectReason::stale}) {
        SimNode& node = add_server({.tunables = {.timeout = 10}});
        RawPeer& peer = add_peer();
        peer.on_request = [&](RawConnection& each) {
            EXPECT_EQ(node.holdings().channels, 1U);
            each.refuse(reason);
        };
        EXPECT_EQ(outcome(node, start(node, plain(peer.nid())), 11s).status, Errc::rejected);

        std::set<Tick> pauses;
        for (std::size_t i = 20; i < peer.connections.size(); ++i) {
            pauses.insert(peer.connections[i].began - peer.connections[i - 1].began);
        }
        ASSERT_GT(pauses.size(), 20U);
        EXPECT_GE(*pauses.begin(), 100ms);
        EXPECT_LE(*pauses.rbegin(), 201ms);
        EXPECT_GT(*pauses.rbegin() - *pauses.begin(), 50ms);
        EXPECT_EQ(logged_about(peer.nid(), ""), 1U);
        expect_others_are_served(node);
    }
}

TEST_F(Connections, Case05_AServerRestartsUnderHundredsOfClients) {
    constexpr unsigned count = 300;
    audits = false;
    NodeSpec spec;
    spec.limits.peers = 512;
    spec.limits.heap_bytes = 1 << 20;
    SimNode& server = add_server(spec);
    std::vector<std::pair<SimNode*, std::uint64_t>> clients;
    const auto send_all = [&] {
        for (auto& [client, user] : clients) user = start(*client, acked(server.nid()));
    };
    const auto await_all = [&] {
        for (auto& [client, user] : clients) EXPECT_EQ(outcome(*client, user).status, Errc::ok);
    };
    for (unsigned i = 0; i < count; ++i) clients.emplace_back(&add_node(spec), 0);
    send_all();
    await_all();

    server.kill();
    run_for(1ms);
    send_all();
    run_for(3s);
    restart(server);
    await_all();
    for (const auto& [client, user] : clients) {
        EXPECT_LE(way(client->nid(), server.nid()).requests, 30U);
    }
    EXPECT_EQ(server.holdings().channels, count);
    EXPECT_LE(log.size(), count);
}

TEST_F(Connections, Case06_APeerThatRestartsTwiceLosesItsOldConnectionsOnEveryInterface) {
    SimNode& node = add_server({.shards = 2, .rails = 2, .tunables = {.conns_per_peer = 2}});
    SimNode& peer = add_server();
    std::set<std::uint64_t> incarnations;
    for (unsigned life = 0; life < 3; ++life) {
        EXPECT_EQ(put(peer, acked(node.nid())).status, Errc::ok);
        for (const InterfaceId via : {InterfaceId{0}, InterfaceId{1}}) {
            EXPECT_EQ(
                put(node, {.target = peer.nid(), .portal = portal, .ack = true, .via = via}).status,
                Errc::ok);
        }
        run_for(200ms);
        for (const Nid nid : node.nids()) {
            for (const Endpoint* end : port(nid).endpoints()) EXPECT_TRUE(end->peer()->usable());
        }
        incarnations.insert(record(node, peer.nid()).incarnation);
        peer.kill(true);
        restart(peer);
    }
    EXPECT_EQ(incarnations.size(), 3U);
    EXPECT_GT(record(node, peer.nid()).reconnects, 0U);
    EXPECT_GE(logged_about(peer.nid(), "restarted"), 2U);
}

TEST_F(Connections, Case06_AMessageFromAnEarlierLifeIsNeverDelivered) {
    SimNode& node = add_server();
    RawPeer& peer = add_peer();
    const RawConnection& first = peer.connect(node.nid());
    Bytes old(wire::max_message_size);
    old.resize(wire::encode(first.addressed({.type = wire::Type::immediate,
                                             .lnet = first.header(wire::LnetType::put, portal)}),
                            old.data()));
    run_for(1ms);
    peer.restart();

    EXPECT_EQ(peer.connect(node.nid()).reject.value_or(wire::Reject{}).reason, RejectReason::stale);
    RawConnection& second = peer.connect(node.nid());
    ASSERT_TRUE(second.established());
    second.send_bytes(old);
    run_for(1ms);
    EXPECT_TRUE(second.closed());
    EXPECT_TRUE(node.events.empty());
}

TEST_F(Connections, ClearingFaultsLetsGoOfTheConnectsThatTheyHold) {
    for (const bool inbound : {false, true}) {
        SimNode &a = add_server(), &b = add_server();
        SimNode& holder = inbound ? b : a;
        ASSERT_TRUE(holder.management().inject({.kind = Fault::Kind::delay_connects, .delay = 1h}));
        const std::uint64_t user = start(a, acked(b.nid()));
        run_for(1s);
        EXPECT_EQ(a.counters().connections_opened, 0U);
        holder.management().clear_faults();
        EXPECT_EQ(outcome(a, user, 1ms).status, Errc::ok);
    }
}

TEST_F(Connections, AnInterfaceThatIsGoingHoldsNoRequestPastItsDevice) {
    SimNode& a = add_node({.rails = 2});
    RawPeer& peer = add_peer();
    ASSERT_TRUE(a.management().inject({.kind = Fault::Kind::delay_connects, .delay = 3s}));
    a.stall_shard(0, 100ms);
    ASSERT_TRUE(a.management().remove_interface(a.nid()));
    const RawConnection& connection = peer.dial(peer.request_for(a.nid()));
    run_for(50ms);
    EXPECT_EQ(connection.state, RawConnection::State::rejected);
    run_for(5s);
}

TEST_F(Connections, StoppingWithADialPendingLogsNothing) {
    SimNode &node = add_node(), &deaf = add_node();
    way(node.nid(), deaf.nid()).loses_requests = true;
    start(node, acked(deaf.nid()));
    run_for(1ms);
    node.stop();
    EXPECT_EQ(log, std::vector<std::string>{});
}

TEST_F(Connections, Case09_DataThatComesBeforeEstablishedIsHeldAndCompletesTheHandshake) {
    SimNode& node = add_server();
    RawPeer& peer = add_peer();
    way(peer.nid(), node.nid()).last_handshake_delay = 24h;
    RawConnection& connection = peer.connect(node.nid());
    node.stall_management(50ms);
    wire::LnetHeader header = connection.header(wire::LnetType::put, portal);
    for (; header.header_data < 8; ++header.header_data) connection.send_lnet(header);
    run_for(40ms);
    EXPECT_EQ(node.events.size(), 0U);
    EXPECT_EQ(connection.messages.size(), 0U);

    run_for(20ms);
    expect_arrivals_in_order(node, 8);
    EXPECT_EQ(connection.credits, 8);
}

TEST_F(Connections, Case10_EveryStateHasAnAnswerForEveryEvent) {
    using Kind = driver::DeviceEvent::Kind;
    for (const Kind kind : {Kind::failed, Kind::rejected, Kind::stale, Kind::established}) {
        for (unsigned moment = 0; moment < 80; ++moment) {
            SimNode &a = add_server(), &b = add_server();
            const std::uint64_t user = start(a, acked(b.nid()));
            run_for(moment / 2 * 1us);
            for (Endpoint* end : port((moment % 2 == 0 ? a : b).nid()).endpoints()) {
                if (kind == Kind::established && !end->usable()) continue;
                end->inject(kind, Errc::unreachable);
                end->inject(kind, Errc::unreachable);
            }
            outcome(a, user, 6s);
            run_for(1ms);
            ASSERT_EQ(put(a, acked(b.nid())).status, Errc::ok) << moment;
            for (SimNode* node : {&a, &b}) {
                const Counters counters = node->counters();
                ASSERT_EQ(counters.connections_opened - counters.connections_closed, 1U);
            }
            a.stop();
            b.stop();
        }
    }
}

TEST_F(Connections, Case10_ARefusalThatMeetsTheConnectDeadlineTearsDownOnce) {
    SimNode& node = add_node({.tunables = {.timeout = 1}});
    for (Tick offset = -12us; offset < 12us; offset += 1us) {
        RawPeer& peer = add_peer();
        peer.on_request = [](RawConnection&) {};
        const std::uint64_t user = start(node, plain(peer.nid()));
        run_for(1s + offset);
        peer.connections.at(0).refuse(RejectReason::fatal);
        const Errc status = outcome(node, user, 1ms).status;
        EXPECT_TRUE(status == Errc::rejected || status == Errc::timed_out);
        run_for(1ms);
        EXPECT_EQ(node.holdings().channels, 0U);
    }
}

}  // namespace
}  // namespace ulnet::sim
