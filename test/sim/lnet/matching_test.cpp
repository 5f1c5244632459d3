#include <array>

#include "sim/fixture.hpp"

namespace ulnet::sim {
namespace {

enum class Wire : std::uint8_t { stock, packed, lending };

NodeSpec spec_for(Wire wire) {
    NodeSpec spec;
    spec.tunables.extensions = wire != Wire::stock;
    if (wire == Wire::lending) spec.hardware.traits = {.lends = true, .lend_from = 192};
    return spec;
}

/// Each rule holds however messages travel, and for those that go by rendezvous too.
class Matching : public Sim, public testing::WithParamInterface<std::tuple<Wire, unsigned>> {
protected:
    void SetUp() override {
        // The first message takes the slow way, so get that over with.
        Entry entry = attach({.portal = 63});
        ASSERT_EQ(put(a, {.target = b.nid(), .portal = 63, .ack = true}).status, Errc::ok);
        entry.unlink();
        run_for(1ms);
        b.events.clear();
    }

    Entry attach(const Match& match) { return std::move(b.queue().attach(match).value()); }
    Put request(std::uint64_t bits = 0, std::uint32_t offset = 0) {
        return {.target = b.nid(),
                .portal = 1,
                .ack = true,
                .timeout_ms = 500,
                .match_bits = bits,
                .offset = offset,
                .payload = payload};
    }
    /// The `user` of the entry that takes it, or 0 if none does.
    std::uint64_t taker(const Put& request) {
        b.events.clear();
        const Event acked = put(a, request);
        EXPECT_EQ(acked.status, b.events.empty() ? Errc::timed_out : Errc::ok);
        return b.events.empty() ? 0 : b.events.front().user;
    }

    const std::uint32_t size = std::get<1>(GetParam());
    SimNode& a = add_node(spec_for(std::get<0>(GetParam())));
    SimNode& b = add_node(spec_for(std::get<0>(GetParam())));
    const std::span<std::byte> payload = fill(a.allocate(size), 7);
    const std::span<std::byte> buffer = b.allocate(std::size_t{4} * size);
};

INSTANTIATE_TEST_SUITE_P(Sizes, Matching,
                         testing::Combine(testing::Values(Wire::stock, Wire::packed, Wire::lending),
                                          testing::Values(16U, 1000U, 9000U)));

TEST_P(Matching, APutsEventTellsAllAboutIt) {
    b.serve({.portal = 1, .match_bits = 5, .buffer = buffer, .manage_remote = true, .user = 3});
    for (const bool ack : {false, true}) {
        Put put = request(5, 11);
        put.ack = ack;
        put.header_data = 77;
        const Event done = this->put(a, put);
        EXPECT_EQ(done.type, ack ? EventType::acked : EventType::sent);
        EXPECT_EQ(done.length, size);
        EXPECT_EQ(done.peer, b.nid());
        run_for(1ms);
        ASSERT_EQ(b.events.size(), 1U);
        const Event event = b.events.front();
        EXPECT_EQ(std::tuple(event.type, event.status, event.last, event.user),
                  std::tuple(EventType::put, Errc::ok, false, 3U));
        EXPECT_EQ(std::tuple(event.offset, event.length, event.requested),
                  std::tuple(11U, size, size));
        EXPECT_EQ(std::tuple(event.match_bits, event.header_data, event.portal),
                  std::tuple(5U, 77U, 1U));
        EXPECT_EQ(std::tuple(event.peer, event.source, event.pid),
                  std::tuple(a.nid(), a.nid(), lustre_pid));
        EXPECT_EQ(b.shard().nid(event.interface), b.nid());
        EXPECT_TRUE(holds_pattern(buffer.subspan(11, size), 7));
        b.events.clear();
    }
}

TEST_P(Matching, EntriesWithIgnoreBitsComeFirstAndThenTheOrderOfAttachment) {
    Entry older =
        attach({.portal = 1, .match_bits = 4, .buffer = buffer, .manage_remote = true, .user = 1});
    Entry newer =
        attach({.portal = 1, .match_bits = 4, .buffer = buffer, .manage_remote = true, .user = 2});
    EXPECT_EQ(taker(request(4)), 1U);
    Entry first = attach({.portal = 1,
                          .match_bits = 4,
                          .buffer = buffer,
                          .manage_remote = true,
                          .first = true,
                          .user = 3});
    EXPECT_EQ(taker(request(4)), 3U);
    Entry masked = attach({.portal = 1,
                           .match_bits = 5,
                           .ignore_bits = 1,
                           .buffer = buffer,
                           .manage_remote = true,
                           .user = 4});
    EXPECT_EQ(taker(request(4)), 4U);
    EXPECT_EQ(taker(request(6)), 0U);
}

TEST_P(Matching, AnEntryForOnePeerOrPidOrOperationIsPassedOverByOthers) {
    const Nid stranger = Nid::of(a.nid().net(), 99);
    Entry other_peer = attach({.portal = 1, .peer = stranger, .buffer = buffer, .user = 1});
    Entry other_pid = attach({.portal = 1, .pid = 1, .buffer = buffer, .user = 2});
    Entry for_gets = attach({.portal = 1, .buffer = buffer, .access = Access::get, .user = 3});
    Entry other_portal = attach({.portal = 2, .buffer = buffer, .user = 4});
    EXPECT_EQ(taker(request()), 0U);
    Entry named =
        attach({.portal = 1, .peer = a.nid(), .buffer = buffer, .threshold = 1, .user = 5});
    Entry open = attach({.portal = 1, .buffer = buffer, .user = 6});
    EXPECT_EQ(taker(request()), 5U);
    EXPECT_EQ(taker(request()), 6U);
}

TEST_P(Matching, ARequestThatDoesNotFitIsCutOrElseDroppedWithoutTryingLaterEntries) {
    Entry small = attach({.portal = 1, .buffer = buffer.first(size - 1), .user = 1});
    Entry large = attach({.portal = 1, .buffer = buffer, .user = 2});
    EXPECT_EQ(taker(request()), 0U);
    EXPECT_EQ(b.counters().drop_count, 1U);

    Entry cutting =
        attach({.portal = 1, .buffer = buffer.first(size - 3), .truncate = true, .first = true});
    EXPECT_EQ(put(a, request()).length, size - 3);
    EXPECT_EQ(b.events.back().requested, size);
    EXPECT_EQ(buffer[size - 3], std::byte{0});
    EXPECT_EQ(put(a, request()).length, 0U);
}

TEST_P(Matching, AnOffsetBeyondTheBufferIsDroppedEvenWithTruncation) {
    b.serve({.portal = 1, .buffer = buffer, .manage_remote = true, .truncate = true, .user = 1});
    EXPECT_EQ(taker(request(0, 4 * size)), 1U);
    EXPECT_EQ(taker(request(0, 4 * size + 1)), 0U);
    EXPECT_EQ(taker(request(0, 0xffffffff)), 0U);
}

TEST_P(Matching, RequestsLandOneAfterAnotherUntilLessThanMaxSizeIsLeft) {
    b.serve({.portal = 1, .buffer = buffer, .max_size = 2 * size, .user = 1});
    for (unsigned i = 0; i < 3; ++i) {
        EXPECT_EQ(taker(request(0, 5)), 1U);
        EXPECT_EQ(b.events.front().offset, i * size);
        EXPECT_EQ(b.events.front().last, i == 2);
    }
    EXPECT_EQ(taker(request()), 0U);
}

TEST_P(Matching, AnExhaustedEntryWithoutAutoUnlinkEndsOnlyWhenItIsUnlinked) {
    Entry entry =
        attach({.portal = 1, .buffer = buffer, .threshold = 1, .auto_unlink = false, .user = 1});
    EXPECT_EQ(taker(request()), 1U);
    EXPECT_FALSE(b.events.front().last);
    EXPECT_EQ(taker(request()), 0U);
    entry.unlink();
    b.wake();
    EXPECT_EQ(outcome(b, 1).type, EventType::unlinked);
}

TEST_P(Matching, AnEntryMayWithholdItsAck) {
    b.serve({.portal = 1, .buffer = buffer, .ack = false});
    const Event event = put(a, request());
    EXPECT_EQ(event.status, Errc::timed_out);
    EXPECT_TRUE(event.maybe_delivered);
    EXPECT_EQ(events_of(b, EventType::put).size(), 1U);
}

TEST_P(Matching, AGetBringsWhatTheEntryHasFromItsOffset) {
    fill(buffer.subspan(3, size), 9);
    b.serve({.portal = 1,
             .buffer = buffer.first(size + 3),
             .access = Access::get,
             .manage_remote = true,
             .truncate = true});
    for (const std::uint32_t asked : {size, size + 50}) {
        const auto sink = a.allocate(asked);
        const Event event = get(
            a, {.target = b.nid(), .portal = 1, .exact = asked == size, .offset = 3, .sink = sink});
        EXPECT_EQ(std::tuple(event.type, event.status, event.length),
                  std::tuple(EventType::replied, Errc::ok, size));
        EXPECT_TRUE(holds_pattern(sink.first(size), 9));
        run_for(1ms);
        EXPECT_EQ(
            std::tuple(b.events.back().type, b.events.back().length, b.events.back().requested),
            std::tuple(EventType::get, size, asked));
    }
}

TEST_P(Matching, PutsWaitInOrderOnALazyPortalWithoutHoldingUpOthers) {
    ASSERT_EQ(b.shard().set_lazy(1, true), Errc::ok);
    std::vector<std::uint64_t> puts;
    for (unsigned i = 0; i < 3; ++i) {
        Put put = request();
        put.header_data = i;
        puts.push_back(start(a, put));
    }
    b.serve({.portal = 2});
    EXPECT_EQ(put(a, {.target = b.nid(), .portal = 2, .ack = true}).status, Errc::ok);
    EXPECT_EQ(b.status().shards[0].lazy_messages, 3U);
    b.events.clear();

    b.serve({.portal = 1, .buffer = buffer, .threshold = 2});
    EXPECT_EQ(outcome(a, puts[0]).status, Errc::ok);
    EXPECT_EQ(outcome(a, puts[1]).status, Errc::ok);
    ASSERT_EQ(b.events.size(), 2U);
    for (const Event& event : b.events) EXPECT_EQ(event.offset, event.header_data * size);
    EXPECT_TRUE(b.events[1].last);
    EXPECT_TRUE(holds_pattern(buffer.subspan(size, size), 7));

    ASSERT_EQ(b.shard().set_lazy(1, false), Errc::ok);
    EXPECT_EQ(outcome(a, puts[2]).status, Errc::timed_out);
    EXPECT_EQ(b.counters().drop_count, 1U);
}

TEST_P(Matching, SendersWaitWhileEventsGoUnreadAndNoneIsLost) {
    b.serve({.portal = 1, .buffer = buffer, .manage_remote = true});
    b.reads_events = false;
    Put put = request();
    put.ack = false;
    put.timeout_ms = 0;
    for (; put.header_data < 1200; ++put.header_data) {
        if (a.queue().put(put) == Errc::ok) continue;
        run_for(100ms);
        if (a.queue().put(put) != Errc::ok) break;
    }
    run_for(100ms);
    b.reads_events = true;
    b.wake();
    ASSERT_TRUE(run_until([&] { return b.events.size() == put.header_data; }));
    EXPECT_GT(b.events.size(), 256U);
    for (std::size_t i = 0; i < b.events.size(); ++i) ASSERT_EQ(b.events[i].header_data, i);
}

TEST_P(Matching, CancellingEndsEveryOperationAndEntryWithOneLastEvent) {
    Put unanswered = request();
    unanswered.timeout_ms = 0;
    const std::uint64_t sent = start(a, unanswered);
    run_for(10ms);
    const std::uint64_t fresh = start(a, unanswered);
    a.serve({.portal = 1, .user = 1});
    a.queue().cancel();
    EXPECT_EQ(outcome(a, sent, 2s).status, Errc::cancelled);
    EXPECT_EQ(outcome(a, fresh, 2s).status, Errc::cancelled);
    EXPECT_EQ(outcome(a, 1).type, EventType::unlinked);
    EXPECT_FALSE(a.exposes(payload));
    EXPECT_TRUE(a.events.empty());
}

TEST_F(Sim, ARequestThatCouldNeverWorkIsRefusedWithItsCause) {
    SimNode &a = add_node(), &b = add_node();
    std::array<std::byte, max_unregistered + 1> stack_memory{};
    Queue& queue = a.queue();
    EXPECT_EQ(queue.put({.target = b.nid(), .portal = 1, .payload = a.allocate(max_payload + 1)}),
              Errc::too_large);
    EXPECT_EQ(queue.get({.target = b.nid(), .portal = 1, .sink = a.allocate(max_payload + 1)}),
              Errc::too_large);
    EXPECT_EQ(queue.put({.target = b.nid(), .portal = 1, .payload = stack_memory}),
              Errc::unregistered_memory);
    EXPECT_EQ(queue.put({.target = b.nid(), .portal = 64}), Errc::invalid_argument);
    EXPECT_EQ(queue.put({.portal = 1}), Errc::invalid_argument);
    EXPECT_EQ(queue.attach({.portal = 0}).error(), Errc::invalid_argument);
    EXPECT_EQ(queue.attach({.portal = 1, .threshold = 0}).error(), Errc::invalid_argument);
    EXPECT_EQ(queue.attach({.portal = 1, .buffer = stack_memory}).error(),
              Errc::unregistered_memory);
    EXPECT_EQ(Queue{}.put({.target = b.nid(), .portal = 1}), Errc::invalid_argument);
    EXPECT_EQ(put(a, {.target = *parse_nid("10.0.0.2@o2ib7"), .portal = 1}).status, Errc::no_route);
}

TEST_F(Sim, ABurstIsTakenUpToTheLimitOnOperations) {
    SimNode &a = add_node(), &b = add_node();
    const std::vector<Put> burst(small_limits.operations + 1, {.target = b.nid(), .portal = 1});
    for (unsigned round = 1; round <= 2; ++round) {
        const Accepted accepted = a.queue().put(burst);
        EXPECT_EQ(accepted.count, small_limits.operations);
        EXPECT_EQ(accepted.refusal, Errc::exhausted);
        EXPECT_TRUE(
            run_until([&] { return a.events.size() == std::size_t{round} * accepted.count; }));
    }
}

TEST_F(Sim, ABurstThatOutrunsItsLinkIsHandedBackUnlessTheLinkHasStalled) {
    SimNode &a = add_node(), &b = add_node();
    ASSERT_EQ(put(a, {.target = b.nid(), .portal = 1}).status, Errc::ok);
    b.stall_shard(0, 1s);
    const std::vector<Put> burst(20, {.target = b.nid(), .portal = 1, .payload = a.allocate(3000)});
    const Accepted accepted = a.queue().put(burst);
    EXPECT_LE(accepted.count, 8U);
    EXPECT_EQ(accepted.refusal, Errc::exhausted);
    run_for(1ms);
    a.shard().poll();
    EXPECT_EQ(a.queue().put(burst).count, burst.size());
    EXPECT_TRUE(run_until([&] { return a.events.size() == accepted.count + burst.size(); }));
}

TEST_F(Sim, MemoryCannotBeRegisteredTwice) {
    SimNode& a = add_node();
    Bytes memory(300);
    const std::span all{memory};
    const unsigned middle = a.management().register_memory(all.subspan(100, 100)).value();
    EXPECT_EQ(a.management().register_memory(all.first(101)).error().code, Errc::already_exists);
    EXPECT_EQ(a.management().register_memory(all.last(101)).error().code, Errc::already_exists);
    a.management().deregister_memory(a.management().register_memory(all.first(100)).value());
    a.management().deregister_memory(middle);
    a.management().deregister_memory(a.management().register_memory(all).value());
}

TEST_F(Sim, OnePeerCannotOpenConnectionsWithoutEnd) {
    SimNode& a = add_node();
    RawPeer& greedy = add_peer();
    for (unsigned i = 0; i < 330; ++i) greedy.connect(a.nid());
    EXPECT_EQ(greedy.established().size(), 320U);
    EXPECT_TRUE(add_peer().connect(a.nid()).established());
}

TEST_F(Sim, ANodeCanSendToItself) {
    SimNode& a = add_node();
    a.serve({.portal = 1, .buffer = a.allocate(10000)});
    EXPECT_EQ(
        put(a, {.target = a.nid(), .portal = 1, .ack = true, .payload = a.allocate(9000)}).length,
        9000U);
}

TEST_F(Sim, IdlePeersAreForgottenToMakeRoomForNewOnes) {
    NodeSpec cramped;
    cramped.limits.peers = 16;
    SimNode& server = add_node(cramped);
    server.serve({.portal = 1});
    for (unsigned i = 0; i < 40; ++i) {
        SimNode& client = add_node();
        EXPECT_EQ(put(client, {.target = server.nid(), .portal = 1, .ack = true}).status, Errc::ok)
            << i;
        client.stop();
    }
    EXPECT_LE(server.status().paths.size(), 16U);
}

}  // namespace
}  // namespace ulnet::sim
