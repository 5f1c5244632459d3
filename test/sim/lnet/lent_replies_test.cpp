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
    unsigned in_use(std::string_view name) {
        const std::vector<PoolStatus> pools = b.status().shards[0].pools;
        return std::ranges::find(pools, name, &PoolStatus::name)->in_use;
    }
    void expect_every_piece() {
        ASSERT_TRUE(
            run_until([&] { return a.events.size() == count && b.events.size() >= count; }));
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
    EXPECT_EQ(std::tuple(in_use("batches"), in_use("responses")), std::tuple(2U, 0U));

    expect_every_piece();
    ASSERT_EQ(b.events.size(), count);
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

TEST_F(LentReplies, OneThatOverrunsItsEntryIsDroppedAlone) {
    b.serve(entry_for(source.first(source.size() - 1)));
    ask();
    ASSERT_TRUE(run_until([&] { return a.events.size() == count; }, 200s));
    EXPECT_EQ(std::ranges::count_if(a.events, &Event::ok), count - 1);
    EXPECT_EQ(b.counters().drop_count, 1U);
}

TEST_F(LentReplies, MemoryOutsideTheHeapIsCopiedAtOnce) {
    const std::span<std::byte> outside = b.allocate_outside(source.size());
    std::ranges::copy(source, outside.begin());
    b.serve(entry_for(outside));
    ask();
    EXPECT_FALSE(b.events.empty());
    EXPECT_EQ(in_use("batches"), 0U);
    expect_every_piece();
}

TEST_F(LentReplies, TheyStillGoWhenThereIsNoBatch) {
    b.serve(entry_for(source));
    ASSERT_TRUE(b.management().inject({.kind = Fault::Kind::starve_pool, .pool = "batches"}));
    run_for(1ms);
    ask();
    EXPECT_EQ(in_use("batches"), 0U);
    expect_every_piece();
}

TEST_F(LentReplies, UnreadEventsHoldUpThePeerAndLeaveBatchesForTheApplication) {
    b.serve(entry_for(source));
    b.reads_events = false;
    constexpr unsigned rounds = 8;
    for (unsigned round = 0; round < rounds; ++round) ask(1, 1ms);
    EXPECT_LT(a.events.size(), 400U);
    EXPECT_LE(in_use("batches"), 8U);

    b.reads_events = true;
    b.wake();
    EXPECT_TRUE(run_until([&] { return b.events.size() == std::size_t{rounds} * count; }));
}

}  // namespace
}  // namespace ulnet::sim
