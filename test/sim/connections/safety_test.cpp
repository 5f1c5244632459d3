// Peers that are mute, awkward or wrong, rails that break, and stopping in the midst of it all.

#include "sim/connections/cases.hpp"

namespace ulnet::sim {
namespace {

using wire::LnetType;
using wire::Type;

TEST_F(Connections, Case19_AResponseThatNeverComesTimesOutOnceAndALateOneIsDropped) {
    SimNode& node = add_server();
    RawPeer& mute = add_peer();
    const auto sink = fill(node.allocate(64), 1);
    const Tick began = now();
    const std::array users{
        start(node, Put{.target = mute.nid(), .portal = portal, .ack = true, .timeout_ms = 2000}),
        start(node, Get{.target = mute.nid(), .portal = portal, .timeout_ms = 2000, .sink = sink})};
    expect_others_are_served(node);
    for (const std::uint64_t user : users) {
        const Event event = outcome(node, user);
        EXPECT_EQ(event.status, Errc::timed_out);
        EXPECT_TRUE(event.maybe_delivered);
    }
    EXPECT_GE(now() - began, 2s);
    EXPECT_LT(now() - began, 2020ms);

    RawConnection& connection = mute.connections.at(0);
    const auto requests = connection.received(Type::immediate);
    connection.send_lnet(RawConnection::response_to(requests.at(0).lnet, 0));
    connection.send_lnet(RawConnection::response_to(requests.at(1).lnet, 64), Bytes(64));
    run_for(1ms);
    EXPECT_TRUE(connection.established());
    EXPECT_TRUE(holds_pattern(sink, 1));
    EXPECT_EQ(node.counters().late_responses, 2U);
    EXPECT_EQ(logged_about(mute.nid(), "timed out"), 2U);
}

TEST_F(Connections, Case20_AwkwardSizesArriveWholeAndTouchNothingElse) {
    constexpr std::size_t guard = 61;
    for (unsigned variant = 0; variant < 3; ++variant) {
        const NodeSpec spec{.tunables = {.extensions = variant > 0},
                            .hardware = {.traits = {.lends = variant == 2}}};
        SimNode &a = add_node(spec), &b = add_node(spec);
        const auto near = a.allocate(max_payload + 2 * guard), far = b.allocate(near.size());
        b.serve({.portal = portal, .buffer = far, .access = Access::both, .manage_remote = true});
        const auto expect_only = [&](std::span<std::byte> whole, std::size_t size) {
            EXPECT_TRUE(holds_pattern(whole.subspan(guard, size), size)) << size;
            EXPECT_TRUE(holds_pattern(whole.first(guard), 1) &&
                        holds_pattern(whole.subspan(guard + size, guard), 2))
                << size;
        };
        const auto fence = [&](std::span<std::byte> whole, std::size_t size) {
            fill(whole.first(guard), 1);
            fill(whole.subspan(guard + size, guard), 2);
        };
        for (const std::size_t size : {0, 1, 3975, 3976, 3977, 4096, 65'537, 1 << 20}) {
            fence(far, size);
            const auto payload = fill(near.subspan(3, size), size);
            EXPECT_EQ(put(a, {.target = b.nid(),
                              .portal = portal,
                              .ack = true,
                              .offset = guard,
                              .payload = payload})
                          .length,
                      size);
            expect_only(far, size);
            for (const bool exact : {false, true}) {
                const auto sink = fill(near.subspan(guard, size), 9);
                fence(near, size);
                EXPECT_EQ(get(a, {.target = b.nid(),
                                  .portal = portal,
                                  .exact = exact,
                                  .offset = guard,
                                  .sink = sink})
                              .length,
                          size);
                expect_only(near, size);
            }
        }
    }
}

TEST_F(Connections, Case20_ASinkInManyFragmentsIsFilledAndOneInTooManyFailsAlone) {
    SimNode& node = add_node({.hardware = {.send_slots = 5}});
    RawPeer& peer = add_peer();
    RawConnection& connection = peer.connect(peer.request_for(node.nid(), 8, 32));
    const auto payload = fill(node.allocate(33 * 1001), 5);
    for (const unsigned fragments : {33, 32, 2}) {
        Bytes sink(payload.size());
        std::vector<std::uint32_t> lengths(fragments, 1001);
        lengths.back() += (33 - fragments) * 1001;
        peer.on_message = [&](RawConnection&, const wire::Message& message) {
            if (message.type != Type::put_req) return;
            connection.send({.type = Type::put_ack,
                             .cookie = message.cookie,
                             .descriptor = connection.grant(sink, lengths)});
        };
        const Event event = put(node, {.target = peer.nid(), .portal = portal, .payload = payload});
        EXPECT_EQ(event.status, fragments > 32 ? Errc::too_many_fragments : Errc::ok);
        EXPECT_EQ(holds_pattern(sink, 5), event.ok());
        EXPECT_EQ(connection.received(Type::put_done).back().status < 0, !event.ok());
    }
    EXPECT_TRUE(connection.established());
}

TEST_F(Connections, Case21_AMalformedMessageClosesItsOwnConnectionOnly) {
    SimNode& node = add_server();
    RawPeer& peer = add_peer();
    RawConnection& sibling = peer.connect(node.nid());
    Bytes sink(8);
    const auto changed = [](Bytes frame, std::size_t at, std::uint8_t value) {
        frame.at(at) = std::byte{value};
        return frame;
    };
    constexpr unsigned kinds = 11;
    for (unsigned kind = 0; kind < kinds; ++kind) {
        RawConnection& connection = peer.connect(node.nid());
        const auto frame = [&](const wire::Message& message) {
            Bytes bytes(wire::max_message_size);
            bytes.resize(wire::encode(connection.addressed(message), bytes.data()));
            return bytes;
        };
        const Bytes noop = frame({.type = Type::noop});
        const Bytes get_req = frame({.type = Type::get_req,
                                     .lnet = connection.header(LnetType::get, portal),
                                     .descriptor = connection.grant(sink)});
        const std::array<Bytes, kinds> frames{
            Bytes{noop.begin(), noop.begin() + 20},
            changed(noop, 0, 0),       // The magic.
            changed(noop, 6, 0x77),    // The type.
            changed(noop, 16, 0x77),   // The source NID.
            changed(noop, 32, 0x77),   // The destination NID.
            changed(get_req, 133, 2),  // The count of fragments.
            frame({.type = Type::noop, .credits = 1}),
            frame({.type = Type::put_done, .cookie = 99}),
            frame({.type = Type::get_done, .cookie = 99}),
            frame({.type = Type::put_nak, .cookie = 99}),
            frame({.type = Type::connack, .parameters = {8, 256, 4096}}),
        };
        connection.send_bytes(frames[kind]);
        run_for(2s);
        EXPECT_TRUE(connection.closed()) << kind;
        EXPECT_EQ(node.counters().malformed, kind + 1);
    }
    EXPECT_EQ(logged_about(peer.nid(), "which sent"), kinds);
    EXPECT_TRUE(node.events.empty());

    sibling.send({.order = wire::foreign_order,
                  .type = Type::immediate,
                  .lnet = sibling.header(LnetType::put, portal)});
    expect_arrivals_in_order(node, 1);
    EXPECT_TRUE(sibling.established());
}

TEST_F(Connections, Case25_EqualRailsShareALightStreamAndABrokenOneIsAvoidedUntilItReturns) {
    SimNode &a = add_server({.rails = 2}), &b = add_server({.rails = 2});
    const auto share_of_second_rail = [&] {
        b.events.clear();
        for (unsigned i = 0; i < 200; ++i) {
            EXPECT_EQ(put(a, acked(b.nid())).status, Errc::ok);
            run_for(1ms);
        }
        return std::ranges::count(b.events, InterfaceId{1}, &Event::interface) / 200.0;
    };
    const auto requests = [&] {
        return way(a.nid(0), b.nid(1)).requests + way(a.nid(1), b.nid(1)).requests;
    };
    share_of_second_rail();
    EXPECT_NEAR(share_of_second_rail(), 0.5, 0.05);

    port(b.nid(1)).isolated = true;
    for (Endpoint* end : port(b.nid(1)).endpoints()) end->sever();
    run_for(1ms);
    const Tick began = now();
    EXPECT_EQ(share_of_second_rail(), 0);
    EXPECT_LT(now() - began, 250ms);
    EXPECT_EQ(a.counters().resends, 0U);
    std::array<std::uint64_t, 2> probes{};
    for (std::uint64_t& count : probes) {
        const std::uint64_t before = requests();
        run_for(100s);
        count = requests() - before;
    }
    EXPECT_GT(probes[1], 0U);
    EXPECT_LT(probes[1], probes[0]);

    port(b.nid(1)).isolated = false;
    run_for(300s);
    EXPECT_NEAR(share_of_second_rail(), 0.5, 0.05);
}

TEST_F(Connections, Case28_StoppingTakesBoundedTimeWithoutAnyPeersHelp) {
    SimNode &node = add_server({.shards = 2}), &deaf = add_server();
    RawPeer &mute = add_peer(), &half_open = add_peer();
    mute.ignores_disconnects = half_open.ignores_disconnects = true;
    way(node.nid(), deaf.nid()).loses_requests = true;
    way(half_open.nid(), node.nid()).last_handshake_delay = 24h;
    half_open.connect(node.nid());

    const auto bytes = node.allocate(20'000);
    const std::array users{
        start(node, acked(deaf.nid())),
        start(node, Put{.target = mute.nid(), .portal = portal, .payload = bytes.first(10'000)}),
        start(node, Get{.target = mute.nid(),
                        .portal = portal,
                        .exact = true,
                        .sink = bytes.last(10'000)})};
    run_for(1ms);
    RawConnection& connection = mute.connections.at(0);
    wire::LnetHeader offer = connection.header(LnetType::put, portal);
    offer.payload_length = 10'000;
    connection.send({.type = Type::put_req, .lnet = offer, .cookie = 1});
    run_for(1ms);
    ASSERT_EQ(node.holdings().windows, 2U);
    partition(node.nid(), mute.nid());

    const Tick began = now();
    node.management().begin_stop();
    for (const std::uint64_t user : users) EXPECT_FALSE(outcome(node, user).ok());
    node.stop();
    EXPECT_LT(now() - began, 1500ms);
    EXPECT_EQ(node.holdings(), SimNode::Holdings{});
}

TEST_F(Connections, Case28_FramesThatFindNoRoomDoNotKeepANodeFromStopping) {
    NodeSpec spec;
    spec.limits.lazy_blocks = 1;
    SimNode& node = add_node(spec);
    ASSERT_EQ(node.shard().set_lazy(portal, true), Errc::ok);
    RawConnection& connection = add_peer().connect(node.nid());
    for (unsigned i = 0; i < 4; ++i) connection.send_lnet(connection.header(LnetType::put, portal));
    run_for(1ms);
    ASSERT_EQ(node.status().connections.at(0).frames_held, 3U);

    node.management().begin_stop();
    EXPECT_TRUE(run_until([&] { return node.holdings().channels == 0; }, 1500ms));
    ASSERT_EQ(node.shard().set_lazy(portal, false), Errc::ok);
}

TEST_F(Connections, ATransferEndsByItsDeadlineWhileItsConnectionHoldsFramesForAnotherQueue) {
    SimNode& node = add_server();
    RawPeer& peer = add_peer();
    const std::uint64_t user = start(node, Put{.target = peer.nid(),
                                               .portal = portal,
                                               .timeout_ms = 100,
                                               .payload = node.allocate(5000)});
    run_for(1ms);
    ASSERT_TRUE(node.management().inject({.kind = Fault::Kind::starve_pool, .pool = "responses"}));
    run_for(1ms);
    wire::LnetHeader header = peer.connections.at(0).header(LnetType::put, portal);
    header.handle = {1, 2};
    peer.connections.at(0).send_lnet(header);
    EXPECT_EQ(outcome(node, user, 120ms).status, Errc::timed_out);

    node.management().clear_faults();
    expect_arrivals_in_order(node, 1);
}

TEST_F(Connections, AnOperationKeepsItsDeadlineWhenItsPeerMovesToAnotherShard) {
    SimNode &node = add_node({.shards = 2, .global = no_discovery}), &peer = add_node({.rails = 2});
    for (const unsigned rail : {0, 1}) ASSERT_TRUE(node.management().place(peer.nid(rail), rail));
    for (const Nid nid : peer.nids()) way(node.nid(), nid).resolve_delay = 1h;
    const std::uint64_t user =
        start(node, Put{.target = peer.nid(1), .portal = portal, .timeout_ms = 1000});
    run_for(900ms);
    ASSERT_TRUE(node.management().add_peers(std::array{PeerSettings{peer.nids()}}));
    // This makes management look at every record, and so send the operation back.
    std::ignore = node.management().disconnect(any_nid);
    EXPECT_EQ(outcome(node, user, 130ms).status, Errc::timed_out);
}

TEST_F(Connections, ACancelledPutEndsAsSoonAsItsPayloadIsFree) {
    SimNode &a = add_node(), &b = add_node();
    b.serve({.portal = 1, .buffer = b.allocate(9000), .manage_remote = true, .ack = false});
    Put request{.target = b.nid(), .portal = 1, .payload = a.allocate(9000)};
    ASSERT_EQ(put(a, request).status, Errc::ok);
    request.ack = true;
    const std::uint64_t user = start(a, request);
    a.shard().flush();
    a.queue().cancel();
    const Event event = outcome(a, user, 100ms);
    EXPECT_EQ(event.status, Errc::cancelled);
    EXPECT_TRUE(event.maybe_delivered);
}

TEST_F(Connections, AGetWhoseRequestCannotBePostedEndsByItsDeadline) {
    SimNode &node = add_server(), &peer = add_server();
    cross(node, peer);
    run_for(1ms);
    port(node.nid()).limit(Resource::windows, 0);
    port(node.nid()).limit(Resource::frames, 0);
    const auto sink = node.allocate(5000);
    const Get request{.target = peer.nid(), .portal = portal, .timeout_ms = 50, .sink = sink};
    EXPECT_EQ(outcome(node, start(node, request), 70ms).status, Errc::timed_out);
    port(node.nid()).limit(Resource::windows, 1);
    EXPECT_EQ(outcome(node, start(node, request), 70ms).status, Errc::timed_out);
    EXPECT_FALSE(node.exposes(sink));
    EXPECT_EQ(node.counters().connections_closed, 0U);
    port(node.nid()).limit(Resource::frames, unlimited);
}

}  // namespace
}  // namespace ulnet::sim
