// Where a driver lends, a run of GETs is answered with loans that share one batch.

#include <algorithm>
#include <string_view>

#include "sim/fixture.hpp"

namespace ulnet::sim {
namespace {

constexpr std::uint32_t size = 600, count = 100;

NodeSpec lending() {
    NodeSpec spec;
    spec.limits.operations = 1024;
    spec.hardware.traits = {.lends = true, .lend_from = 128};
    return spec;
}

class LentReplies : public Sim {
protected:
    void SetUp() override {
        for (std::uint32_t i = 0; i < count; ++i) fill(piece(source, i), i);
        // The first message takes the slow way, so get that over with.
        b.serve({.portal = 63, .threshold = 1});
        ASSERT_EQ(put(a, {.target = b.nid(), .portal = 63, .ack = true}).status, Errc::ok);
        run_for(1ms);
        b.events.clear();
    }

    static std::span<std::byte> piece(std::span<std::byte> all, std::size_t index) {
        return all.subspan(index * size, size);
    }
    static Match entry_for(std::span<std::byte> buffer, std::uint64_t bits = 0) {
        return {.portal = 1,
                .match_bits = bits,
                .buffer = buffer,
                .access = Access::get,
                .manage_remote = true,
                .user = 10 + bits};
    }
    /// Asks for every piece, from `entries` entries in turn, and takes no reply for `stall`.
    void ask(unsigned entries = 1, Tick stall = 10ms) {
        for (std::uint32_t i = 0; i < count; ++i) {
            start(a, Get{.target = b.nid(),
                         .portal = 1,
                         .match_bits = i % entries,
                         .offset = i * size,
                         .sink = piece(sinks, i)});
        }
        a.shard().flush();
        a.stall_shard(0, stall);
        run_for(5ms);
    }
    PoolStatus pool(std::string_view name) {
        const std::vector<PoolStatus> pools = b.status().shards[0].pools;
        return *std::ranges::find(pools, name, &PoolStatus::name);
    }
    void expect_every_piece() {
        ASSERT_TRUE(
            run_until([&] { return a.events.size() == count && b.events.size() == count; }));
        EXPECT_TRUE(std::ranges::all_of(a.events, &Event::ok));
        for (std::uint32_t i = 0; i < count; ++i) EXPECT_TRUE(holds_pattern(piece(sinks, i), i));
    }

    SimNode& a = add_node(lending());
    SimNode& b = add_node(lending());
    const std::span<std::byte> source = b.allocate(std::size_t{count} * size);
    const std::span<std::byte> sinks = a.allocate(std::size_t{count} * size);
};

TEST_F(LentReplies, EachHasItsOwnEventOnceThePeerHasCopied) {
    for (unsigned bits = 0; bits < 3; ++bits) b.serve(entry_for(source, bits));
    const Counters before = b.counters();
    ask(3);
    EXPECT_TRUE(b.events.empty());
    EXPECT_EQ(std::tuple(pool("batches").in_use, pool("responses").in_use), std::tuple(2U, 0U));

    expect_every_piece();
    for (std::uint32_t i = 0; i < count; ++i) {
        const Event& event = b.events[i];
        EXPECT_EQ(std::tuple(event.type, event.status, event.last, event.user, event.match_bits),
                  std::tuple(EventType::get, Errc::ok, false, 10 + i % 3, i % 3));
        EXPECT_EQ(std::tuple(event.offset, event.length, event.requested, event.portal),
                  std::tuple(i * size, size, size, 1U));
        EXPECT_EQ(std::tuple(event.peer, event.source, event.pid, b.shard().nid(event.interface)),
                  std::tuple(a.nid(), a.nid(), lustre_pid, b.nid()));
    }
    const Counters after = b.counters();
    EXPECT_EQ(std::tuple(after.recv_count - before.recv_count, after.send_count - before.send_count,
                         after.send_length - before.send_length),
              std::tuple(count, count, count * size));
}

TEST_F(LentReplies, AnUnlinkedEntryEndsWithTheLastOfThem) {
    Entry entry = std::move(b.queue().attach(entry_for(source)).value());
    ask();
    entry.unlink();
    b.wake();
    run_for(1ms);
    EXPECT_TRUE(b.events.empty());

    expect_every_piece();
    EXPECT_EQ(std::ranges::count(b.events, true, &Event::last), 1);
    EXPECT_TRUE(b.events.back().last);
    EXPECT_FALSE(b.exposes(source));
}

TEST_F(LentReplies, CancellingTakesThemBackFromAPeerThatHasStalled) {
    b.serve(entry_for(source));
    ask(1, 5s);
    b.queue().cancel();
    ASSERT_TRUE(run_until([&] { return b.events.size() == count; }, 2s));
    for (const Event& event : b.events) {
        EXPECT_EQ(std::tuple(event.type, event.status, event.length, event.requested),
                  std::tuple(EventType::get, Errc::cancelled, 0U, size));
    }
    EXPECT_TRUE(b.events.back().last);
    EXPECT_FALSE(b.exposes(source));
    EXPECT_EQ(b.counters().errors, count);

    ASSERT_TRUE(run_until([&] { return a.events.size() == count; }));
    EXPECT_TRUE(std::ranges::none_of(a.events, &Event::ok));
}

TEST_F(LentReplies, TheyTimeOutIfThePeerNeverCopies) {
    b.serve(entry_for(source));
    ask(1, 1000s);
    ASSERT_TRUE(run_until([&] { return b.events.size() == count; }, 200s));
    EXPECT_EQ(std::ranges::count(b.events, Errc::timed_out, &Event::status), count);
    EXPECT_EQ(b.counters().timeouts, count);
    EXPECT_FALSE(b.exposes(source));
    a.kill();
}

TEST_F(LentReplies, ThoseThatOverrunTheirEntryAreDroppedAlone) {
    b.serve(entry_for(source));
    b.serve(entry_for(source.first(2 * size - 1), 1));
    ask(2);
    ASSERT_TRUE(run_until([&] { return a.events.size() == count; }, 200s));
    EXPECT_EQ(b.events.size(), count / 2);
    EXPECT_EQ(b.counters().drop_count, count / 2);
    for (std::uint32_t i = 0; i < count; ++i) {
        EXPECT_EQ(holds_pattern(piece(sinks, i), i), i % 2 == 0);
    }
}

TEST_F(LentReplies, EachEventGoesToItsEntrysQueue) {
    b.serve(entry_for(source));
    Queue other = std::move(b.shard().open().value());
    other.attach(entry_for(source, 1)).value().detach();
    ask(2);
    ASSERT_TRUE(run_until([&] { return a.events.size() == count; }));
    run_for(1ms);
    EXPECT_EQ(std::ranges::count(b.events, 10U, &Event::user), count / 2);
    EXPECT_EQ(b.events.size(), count / 2);
    EXPECT_EQ(std::ranges::count(other.events(), 11U, &Event::user), count / 2);
}

TEST_F(LentReplies, HalfOfTheBatchesAreLeftForTheApplication) {
    b.serve(entry_for(source));
    // Each change of length ends a run.
    for (std::uint32_t i = 0; i < count; ++i) {
        start(a, Get{.target = b.nid(), .portal = 1, .sink = sinks.first(200 + i % 2)});
    }
    a.shard().flush();
    a.stall_shard(0, 10ms);
    run_for(5ms);
    EXPECT_EQ(pool("batches").in_use, pool("batches").capacity / 2);
    EXPECT_TRUE(run_until([&] { return a.events.size() == count && b.events.size() == count; }));
}

TEST_F(LentReplies, TwoNodesWithoutCreditsDoNotHoldEachOthersRequests) {
    for (const auto& [getter, putter] : {std::pair{&a, &b}, std::pair{&b, &a}}) {
        const std::span<std::byte> theirs = putter->allocate(4096), ours = getter->allocate(4096);
        const std::uint64_t bits = getter->nid().value;
        putter->serve(entry_for(theirs, bits));
        getter->serve({.portal = 2, .buffer = ours, .manage_remote = true});
        // Until a NOOP has brought every credit home.
        const auto owed = [](SimNode& node) { return node.status().connections[0].owed_credits; };
        while (owed(a) + owed(b) != 0) {
            ASSERT_EQ(put(a, {.target = b.nid(), .portal = 3}).status, Errc::ok);
            run_for(1ms);
        }
        a.events.clear();
        b.events.clear();
        // A frame each, which takes all the credits, and the frames cross.
        constexpr std::size_t credits = 8;
        for (std::size_t i = 0; i < credits; ++i) {
            start(*getter,
                  Get{.target = putter->nid(), .portal = 1, .match_bits = bits, .sink = ours});
            getter->shard().flush();
            start(*putter,
                  Put{.target = getter->nid(), .portal = 2, .ack = true, .payload = theirs});
            putter->shard().flush();
        }
        EXPECT_TRUE(run_until(
            [&] { return a.events.size() == 2 * credits && b.events.size() == 2 * credits; },
            900us));
        run_for(1s);
    }
}

TEST_F(LentReplies, MemoryOutsideTheHeapIsCopiedAtOnce) {
    const std::span<std::byte> outside = b.allocate_outside(source.size());
    std::ranges::copy(source, outside.begin());
    b.serve(entry_for(outside));
    ask();
    EXPECT_FALSE(b.events.empty());
    EXPECT_EQ(pool("batches").in_use, 0U);
    expect_every_piece();
}

TEST_F(LentReplies, TheyStillGoWhenThereIsNoBatch) {
    b.serve(entry_for(source));
    ASSERT_TRUE(b.management().inject({.kind = Fault::Kind::starve_pool, .pool = "batches"}));
    run_for(1ms);
    ask();
    EXPECT_EQ(pool("batches").in_use, 0U);
    expect_every_piece();
}

TEST_F(LentReplies, UnreadEventsHoldUpThePeer) {
    b.serve(entry_for(source));
    b.reads_events = false;
    constexpr unsigned rounds = 8;
    for (unsigned round = 0; round < rounds; ++round) ask(1, 1ms);
    EXPECT_GE(a.events.size(), 256U);
    EXPECT_LT(a.events.size(), 400U);
    EXPECT_LE(pool("batches").in_use, 8U);

    b.reads_events = true;
    b.wake();
    EXPECT_TRUE(run_until([&] { return b.events.size() == std::size_t{rounds} * count; }));
}

}  // namespace
}  // namespace ulnet::sim
