// The datapath at the ends of its rings, and when work outlives what it was for.

#include <cstring>
#include <optional>
#include <set>

#include "rdmacm/lane_core.hpp"
#include "rxe/rig.hpp"

namespace ulnet::conformance {
namespace {

using driver::rdmacm::qp_size;

struct Datapath : RxeRig {
    /// Starts again without privileges, which the ports then must not need.
    void restart_unprivileged() {
        a.reset();
        b.reset();
        user.emplace();
        for (auto [side, interface] : {std::pair{&a, options().a}, std::pair{&b, options().b}}) {
            interface.tunables.service = 9870;
            *side = std::make_unique<Side>(interface);
        }
    }

    /// Leaves a lane with every entry of its send queue in use.
    void fill_with_writes(End& end, const driver::Memory& source, driver::Sink sink) {
        for (unsigned i = 1; i < qp_size(depth).sends; ++i) {
            ASSERT_EQ(end.lane->write(source, sink), Posted::ok);
        }
        ASSERT_EQ(try_send(end, pattern(8, 0)), Posted::ok);
    }

    std::optional<guest::Unprivileged> user;
};

TEST_F(Datapath, Case08_AQueuePairTooBigToCreateFitsAtALowerDepth) {
    guest::Shortfall device;
    device.most_receives = qp_size(20).receives;
    End& caller = resolve(*a, b->interface, b->device->address());
    await(caller, Event::resolved);
    for (const unsigned too_deep : {~0U, 100'000U, 255U, 21U}) {
        const auto refused = caller.channel->create(0, too_deep);
        ASSERT_FALSE(refused);
        expect_words(refused.error(), Errc::too_large, {"rxe0", std::to_string(too_deep)});
    }
    create(*a, caller, 0, 20);
    caller.channel->connect(pattern(8, 1));
    End& callee = await_request(*b);
    create(*b, callee);
    callee.channel->accept(pattern(8, 2));
    await(caller, Event::established);
    expect_traffic({caller, callee});
}

TEST_F(Datapath, Case15_AnExactlyFullSendQueueWorksAcrossEveryWrap) {
    auto link = connect();
    const auto source = a->memory(pattern(300, 1)), target = b->memory(Bytes(300));
    const auto own = a->memory(Bytes(64));
    driver::Grant granted;
    grant(link.b, target, granted);
    expect_traffic(link);
    for (unsigned posted = 0; posted < 70'000; posted += qp_size(depth).sends) {
        std::memcpy(source.data, &posted, sizeof posted);
        fill_with_writes(link.a, source, granted.sink);
        ASSERT_EQ(link.a.lane->write(source, granted.sink), Posted::lane_full);
        ASSERT_EQ(try_send(link.a, pattern(8, 0)), Posted::lane_full);
        receive(link.b);
        await_sent(link.a);
        ASSERT_EQ(copy_of(target.data, target.length), copy_of(source.data, source.length));
        if (posted % 32 != 0) continue;
        // A batch of nothing but these must make room too.
        driver::Grant passing;
        grant(link.a, own, passing);
        revoke(link.a, passing);
    }
}

TEST_F(Datapath, Case16_ManyFullLanesFailAtOnceWithoutOverrunningACq) {
    constexpr unsigned lanes = 60;
    const auto source = a->memory(pattern(300, 1));
    auto steady = connect();
    const unsigned cqs = guest::Resources::now().cqs;
    std::vector<Link> links;
    while (links.size() < lanes) links.push_back(connect());
    EXPECT_EQ(guest::Resources::now().cqs, cqs + 2) << "each side needs a second CQ";

    // The first write of each is refused, and everything behind it is flushed.
    a->polled = b->polled = false;
    for (const Link& link : links) fill_with_writes(link.a, source, {1, 1});
    step_a_while();
    for (const Link& link : links) link.a.channel->disconnect();
    step_a_while();
    a->polled = b->polled = true;
    for (const Link& link : links) {
        step_until([&] { return link.a.failure != Errc::ok; }, "a lane to fail");
        EXPECT_EQ(link.a.sent, 0U);
    }
    expect_traffic(steady);
    EXPECT_TRUE(a->news.empty() && b->news.empty());
}

TEST_F(Datapath, Case16_AConnectionThatNoCqHasRoomForIsRefusedUntilOneCloses) {
    auto steady = connect();
    guest::Shortfall device;
    device.refuses_cqs = true;
    for (End* previous = nullptr;;) {
        ASSERT_LT(a->ends.size(), 100U);
        End& caller = resolve(*a, b->interface, b->device->address());
        await(caller, Event::resolved);
        const auto lane = caller.channel->create(0, 64);
        if (lane) {
            previous = &caller;
            continue;
        }
        expect_words(lane.error(), Errc::exhausted, {"completion queue"});
        ASSERT_NE(previous, nullptr);
        previous->channel.reset();
        EXPECT_TRUE(caller.channel->create(0, 64));
        break;
    }
    expect_traffic(steady);
}

TEST_F(Datapath, Case16_AForcedOverrunAsksForTheDeviceToBeRebuilt) {
    {
        guest::Shortfall device;
        device.real_cq_size = 3;
        auto link = connect();
        b->polled = false;
        for (unsigned i = 0; i < depth; ++i) send(link.a, pattern(64, i));
        EXPECT_EQ(await_news(*b), Event::removed);
        b->polled = true;
    }
    shut(a);
    shut(b);
    a = std::make_unique<Side>(options().a);
    b = std::make_unique<Side>(options().b);
    expect_traffic(connect());
}

TEST_F(Datapath, Case17_CompletionsOfAClosedLaneNeverReachItsSuccessor) {
    auto steady = connect();
    for (unsigned round = 0; round < 30; ++round) {
        auto link = connect();
        expect_traffic(link);
        // Both ends close with successes and flushes in their CQs, which are read one at a time.
        a->polled = b->polled = false;
        for (unsigned i = 0; i < depth; ++i) {
            for (End* end : {&link.a, &link.b}) {
                send(*end, pattern(100, 1000 + i));
                if (i <= round % depth) end->queue->flush();
            }
        }
        a->burst = b->burst = 1;
        a->polled = b->polled = true;
        close(round % 2 == 0 ? link.a : link.b);
        close(round % 2 == 0 ? link.b : link.a);
        a->burst = b->burst = 32;
    }
    expect_traffic(steady);
}

TEST_F(Datapath, Case18_AWriteHeldPastOurTimeOutLeavesTheReusedBufferAlone) {
    const auto source = a->memory(pattern(20'000, 1)), target = b->memory(pattern(20'000, 2));
    for (const bool by_closing : {false, true}) {
        auto link = connect();
        driver::Grant granted;
        grant(link.b, target, granted);
        expect_traffic(link);
        const driver::Sink sink = granted.sink;

        // The writer's side is frozen, and so knows nothing of this.
        auto frozen = std::move(a);
        by_closing ? drain(link.b) : revoke(link.b, granted);
        std::memset(target.data, 0x5a, target.length);
        a = std::move(frozen);

        ASSERT_EQ(link.a.lane->write(source, sink), Posted::ok);
        ASSERT_EQ(try_send(link.a, pattern(8, 0)), Posted::ok);
        link.a.queue->flush();
        step_until([&] { return link.a.broken(); }, "the writer to fail");
        step_a_while();
        EXPECT_EQ(copy_of(target.data, target.length), Bytes(target.length, std::byte{0x5a}));
        EXPECT_LT(link.a.sent, link.a.posted);
    }
}

TEST_F(Datapath, MoreGrantsThanTheFirstPoolHoldsAreAllMadeAndRevoked) {
    auto link = connect();
    const auto target = b->memory(Bytes(4096));
    std::vector<driver::Grant> grants(200);
    std::set<std::uint32_t> keys;
    for (auto& granted : grants) {
        grant(link.b, target, granted);
        keys.insert(granted.sink.key);
    }
    EXPECT_EQ(keys.size(), grants.size());
    for (auto& granted : std::span{grants}.first(100)) revoke(link.b, granted);
    expect_traffic(link);
}

TEST_F(Datapath, Case26_ALaterConnectionAtTheMemlockLimitIsRefusedAndTheOthersCarryOn) {
    restart_unprivileged();
    auto steady = connect();
    const std::size_t pinned = guest::pinned_bytes();
    guest::Unprivileged::limit_locked_memory(pinned + 8192);

    End& caller = resolve(*a, b->interface, b->device->address());
    await(caller, Event::resolved);
    const auto refused = caller.channel->create(0, depth);
    ASSERT_FALSE(refused);
    expect_words(refused.error(), Errc::memory_lock_limit,
                 {"memory is " + std::to_string(pinned / 1024 + 8) + " KiB",
                  "at least " + std::to_string(pinned / 1024 + 76) + " KiB", "ulimit -l"});
    expect_traffic(steady);
    guest::Unprivileged::limit_locked_memory(pinned + mebibyte);
    expect_traffic(connect());
}

/// Only where grants are registrations.
using Registrations = Datapath;

TEST_F(Registrations, AGrantSurvivesTheRetransmissionOfAnEarlierFrame) {
    auto link = connect();
    const unsigned frames = qp_size(depth).receives + 1;
    for (unsigned i = 0; i < frames; ++i) send(link.a, pattern(100, i));
    driver::Grant granted;
    grant(link.a, a->memory(Bytes(100)), granted);
    step_a_while();
    for (unsigned i = 0; i < frames; ++i) EXPECT_EQ(receive(link.b), pattern(100, i));
    expect_traffic(link);
}

TEST_F(Registrations, Case26_AGrantAtTheMemlockLimitWaitsForAnotherToEnd) {
    restart_unprivileged();
    auto link = connect();
    const auto target = b->memory(Bytes(mebibyte));
    guest::Unprivileged::limit_locked_memory(guest::pinned_bytes() + mebibyte + 8192);
    driver::Grant first, second, withdrawn;
    grant(link.b, target, first);
    for (int i = 0; i < 2; ++i) {
        EXPECT_EQ(link.b.lane->grant(target, second), Posted::pending);
        EXPECT_EQ(link.b.lane->grant(target, withdrawn), Posted::pending);
        step_a_while();
    }
    revoke(link.b, withdrawn);
    revoke(link.b, first);
    grant(link.b, target, second);
    expect_traffic(link);

    // With no other to wait for, it could wait for ever.
    revoke(link.b, second);
    guest::Unprivileged::limit_locked_memory(guest::pinned_bytes());
    EXPECT_EQ(link.b.lane->grant(target, first), Posted::pending);
    step_until([&] { return link.b.broken(); }, "the lane to fail");
    EXPECT_EQ(link.b.failure, Errc::memory_lock_limit);
}

}  // namespace
}  // namespace ulnet::conformance
