#include <algorithm>
#include <cstring>

#include "conformance/rig.hpp"

namespace ulnet::conformance {
namespace {

driver::Memory part(const driver::Memory& memory, std::uint32_t offset, std::uint32_t length) {
    return {memory.data + offset, length, memory.key};
}

bool holds(const std::byte* data, const Bytes& expected) {
    return std::memcmp(data, expected.data(), expected.size()) == 0;
}

struct Writes : Rig {
    static constexpr std::uint32_t guard = 61, small = 5000;

    /// A peer may use a sink once a later frame has come.
    void grant_and_tell(const Link& link, const driver::Memory& memory, driver::Grant& granted) {
        grant(link.b, memory, granted);
        send(link.b, pattern(8, 0));
        receive(link.a);
    }

    void write(End& end, const driver::Memory& source, driver::Sink sink) {
        insist([&] { return end.lane->write(source, sink); });
    }

    void finish_writes(const Link& link) {
        send(link.a, pattern(8, 0));
        receive(link.b);
        await_sent(link.a);
    }

    /// Sends `small` bytes to the sink, which is not to take them.
    void expect_refusal(const Link& link, driver::Sink sink, const driver::Memory& target) {
        const Bytes before = copy_of(target.data, target.length);
        write(link.a, a->memory(pattern(small, 7)), sink);
        send(link.a, pattern(8, 0));
        step_until([&] { return link.a.broken() || link.b.broken(); }, "the connection to fail");
        step_a_while();
        EXPECT_TRUE(link.b.received.empty()) << "a frame overtook a refused write";
        EXPECT_LT(link.a.sent, link.a.posted);
        EXPECT_TRUE(holds(target.data, before));
    }

    void write_every_size(Place place) {
        auto link = connect();
        const Bytes content = pattern(mebibyte + 3, 1), blank = pattern(mebibyte + 2 * guard, 2);
        const auto source = a->memory(content, place), target = b->memory(blank, place);
        for (const std::uint32_t size : {1, 63, 3977, 4096, 65537, 1 << 20}) {
            driver::Grant granted;
            grant_and_tell(link, part(target, guard, size), granted);
            EXPECT_NE(granted.slot, 0U);
            write(link.a, part(source, 3, size), granted.sink);
            finish_writes(link);
            revoke(link.b, granted);
            Bytes expected = blank;
            std::memcpy(expected.data() + guard, content.data() + 3, size);
            EXPECT_TRUE(holds(target.data, expected)) << size << " bytes";
        }
    }
};

TEST_F(Writes, HeapMemoryArrivesAtOddOffsetsWithinItsGuards) { write_every_size(Place::heap); }

TEST_F(Writes, OtherMemoryArrivesAtOddOffsetsWithinItsGuards) { write_every_size(Place::malloc); }

TEST_F(Writes, ASinkCanBeFilledInPiecesInAnyOrder) {
    auto link = connect();
    const auto source = a->memory(pattern(small, 1)), target = b->memory(pattern(small, 2));
    driver::Grant granted;
    grant_and_tell(link, target, granted);
    for (const std::uint32_t piece : {3, 0, 4, 1, 2}) {
        const std::uint32_t offset = piece * small / 5;
        write(link.a, part(source, offset, small / 5),
              {granted.sink.address + offset, granted.sink.key});
    }
    finish_writes(link);
    EXPECT_TRUE(holds(target.data, pattern(small, 1)));
}

TEST_F(Writes, SeveralGrantsAreOpenAtOnceAndReusedManyTimes) {
    auto link = connect();
    const auto source = a->memory(Bytes(depth * 100)), target = b->memory(Bytes(depth * 100));
    // More rounds than a key of 8 bits has values, where time allows.
    for (unsigned round = 0; round < std::min(300U, options().frames / 100 + 2); ++round) {
        const Bytes content = pattern(source.length, round);
        std::memcpy(source.data, content.data(), content.size());
        std::array<driver::Grant, depth> granted{};
        for (unsigned i = 0; i < depth; ++i) {
            grant_and_tell(link, part(target, i * 100, 100), granted[i]);
        }
        for (unsigned i = 0; i < depth; ++i) {
            write(link.a, part(source, i * 100, 100), granted[i].sink);
            finish_writes(link);
        }
        for (auto& each : granted) revoke(link.b, each);
        ASSERT_TRUE(holds(target.data, content));
    }
}

TEST_F(Writes, AWriteAfterRevocationFailsTheConnectionAndChangesNothing) {
    auto link = connect();
    const auto target = b->memory(pattern(small, 2));
    driver::Grant granted, next;
    grant_and_tell(link, target, granted);
    const driver::Sink old = granted.sink;
    revoke(link.b, granted);
    // Not even if the same memory is granted again.
    grant_and_tell(link, target, next);
    expect_refusal(link, old, target);
}

TEST_F(Writes, AWriteOutOfBoundsFailsTheConnectionAndChangesNothing) {
    const auto target = b->memory(pattern(small + 2 * guard, 2));
    for (const int shift : {-1, 1}) {
        auto link = connect();
        driver::Grant granted;
        grant_and_tell(link, part(target, guard, small), granted);
        const Bytes before = copy_of(target.data, target.length);
        write(link.a, a->memory(pattern(100, 7)),
              {granted.sink.address + (shift < 0 ? -1 : small - 99), granted.sink.key});
        send(link.a, pattern(8, 0));
        step_until([&] { return link.a.broken() || link.b.broken(); }, "the connection to fail");
        EXPECT_TRUE(holds(target.data, before));
    }
}

TEST_F(Writes, RegisteringMemoryGrantsNothing) {
    auto link = connect();
    const auto target = b->memory(pattern(small, 2));
    expect_refusal(link, {reinterpret_cast<std::uintptr_t>(target.data), target.key.local}, target);
}

TEST_F(Writes, ADrainedLanesGrantIsVoid) {
    auto old = connect();
    const auto target = b->memory(pattern(small, 2));
    driver::Grant granted;
    grant_and_tell(old, target, granted);
    const driver::Sink sink = granted.sink;
    close(old.b);
    close(old.a);
    expect_refusal(connect(), sink, target);
}

TEST_F(Writes, AFailedLaneAcceptsWorkAndLeavesOthersAlone) {
    auto healthy = connect();
    auto link = connect();
    expect_refusal(link, {1, 1}, b->memory(pattern(small, 2)));
    End& failed = link.a.failure != Errc::ok ? link.a : link.b;
    const std::uint64_t sent = failed.sent;
    EXPECT_EQ(try_send(failed, pattern(driver::frame_size, 1)), Posted::ok);
    stream(healthy.a, healthy.b, 3 * depth, [](unsigned i) { return pattern(500, i); });
    EXPECT_EQ(failed.sent, sent);
}

void loans_show_the_lenders_bytes(Rig& rig) {
    auto link = rig.connect();
    const Bytes content = pattern(mebibyte + 1, 1);
    for (const Place place : {Place::heap, Place::malloc}) {
        const auto source = rig.a->memory(content, place);
        for (const std::uint32_t size : {1, 192, 65537, 1 << 20}) {
            rig.lend(link.a, part(source, 1, size));
            EXPECT_TRUE(holds(rig.borrow(link.b, size), copy_of(content.data() + 1, size)));
            EXPECT_TRUE(link.b.lane->lender_alive());
            rig.step_a_while();
            EXPECT_LT(link.a.sent, link.a.posted) << "a loan ended before its frame's release";
            rig.receive(link.b);
            rig.await_sent(link.a);
        }
    }
}

void loans_never_run_out(Rig& rig) {
    auto link = rig.connect();
    const auto source = rig.a->memory(pattern(mebibyte, 1), Place::malloc);
    const auto piece = [&](unsigned i) { return part(source, i, mebibyte / (1 + i % 5) - i); };
    rig.lend(link.a, piece(0));
    for (unsigned i = 0; i < 60; ++i) {
        rig.lend(link.a, piece(i + 1));
        const auto lent = piece(i);
        ASSERT_EQ(std::memcmp(rig.borrow(link.b, lent.length), lent.data, lent.length), 0);
        rig.receive(link.b);
    }
}

void false_loans_name_nothing(Rig& rig) {
    auto link = rig.connect();
    EXPECT_EQ(link.b.lane->borrow(~std::uint64_t{0}, 2), nullptr);
    EXPECT_EQ(link.b.lane->borrow(0, ~std::uint32_t{0}), nullptr);
}

void lenders_that_give_up_are_known(Rig& rig) {
    auto link = rig.connect();
    rig.lend(link.a, rig.a->memory(pattern(1000, 1)));
    rig.borrow(link.b, 1000);
    link.a.channel->disconnect();
    EXPECT_FALSE(link.b.lane->lender_alive());
    rig.receive(link.b);
    rig.step_a_while();
    rig.drain(link.a);
    EXPECT_EQ(link.a.sent, 0U) << "a loan that was thrown away counts as sent";
}

struct Lending : Rig {
    explicit Lending(void (*test)(Rig&)) : body{test} {}
    void TestBody() override { body(*this); }
    void (*body)(Rig&);
};

}  // namespace

void register_lending_tests() {
    const auto add = [](const char* name, void (*body)(Rig&)) {
        testing::RegisterTest("Lending", name, nullptr, nullptr, __FILE__, __LINE__,
                              [body] { return new Lending{body}; });
    };
    add("ALoanShowsTheLendersBytesUntilItsFrameIsReleased", loans_show_the_lenders_bytes);
    add("OverlappingLoansOfOrdinaryMemoryNeverRunOut", loans_never_run_out);
    add("AFalseLoanNamesNothing", false_loans_name_nothing);
    add("ABorrowerLearnsThatTheLenderHasGivenUp", lenders_that_give_up_are_known);
}

}  // namespace ulnet::conformance
