#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "selftest/session.hpp"
#include "selftest/sinks.hpp"
#include "selftest/workload.hpp"
#include "support/selftest_requests.hpp"

namespace ulnet::selftest {
namespace {

using namespace std::chrono_literals;
using namespace requests;

constexpr Nid server_nid = Nid::of(Net::of(NetType::shm), 2);

class SelftestSession : public testing::Test {
protected:
    using Action = Session::Verdict::Action;

    /// Fetches the list of servers if the session asks for it.
    Answer ask(const Request& request) {
        verdict = session.handle(request.procedure, request.message, {}, now, reply);
        if (verdict.action == Action::fetch) {
            const auto list = destinations(servers);
            EXPECT_EQ(verdict.fetch_bytes, list.size());
            verdict = session.handle(request.procedure, request.message, list, now, reply);
        }
        EXPECT_TRUE(reply.is_reply(request.procedure));
        return reply.get(field::answer);
    }
    SessionId named() const { return reply.get(field::current_session); }
    std::uint32_t active(std::int32_t test_index = 0) {
        EXPECT_EQ(ask(batch(BatchAction::query, test_index)), Answer::ok);
        return reply.get(field::batch::active);
    }
    Statistics counters(SessionId id = ours) {
        EXPECT_EQ(ask(about(Procedure::stat, id)), Answer::ok);
        return reply.statistics();
    }
    /// Runs the batch, and takes all its streams as a shard would.
    void run_batch() {
        ASSERT_EQ(ask(batch(BatchAction::run)), Answer::ok);
        session.offer_streams([&](Nid server, Session::TestId id, const Session::Traffic& what) {
            started.push_back(server);
            test = id;
            traffic = what;
            return true;
        });
    }

    Session session{100s, 512};
    Tick now = 5s;
    Message reply;
    Session::Verdict verdict;
    std::vector<Nid> servers{server_nid}, started;
    Session::TestId test;
    Session::Traffic traffic;
};

TEST_F(SelftestSession, AnInvalidSidIsRefusedWithOrWithoutASession) {
    for (const bool has_session : {false, true}) {
        for (const auto procedure :
             {Procedure::make_session, Procedure::remove_session, Procedure::stat}) {
            EXPECT_EQ(ask(about(procedure, SessionId{any_nid, 3})), Answer::invalid);
            EXPECT_EQ(named(), has_session ? ours : SessionId{});
        }
        ask(make());
    }
}

TEST_F(SelftestSession, ANewSessionReportsItsSidAndTimeoutAndNoName) {
    EXPECT_EQ(ask(make()), Answer::ok);
    EXPECT_EQ(named(), ours);
    EXPECT_EQ(reply.get(field::session_timeout), 100U);
    EXPECT_STREQ(reply.get(field::make::holder).data(), "");
}

TEST_F(SelftestSession, ASessionMadeTwiceMustBeRemovedTwice) {
    ask(make());
    EXPECT_EQ(ask(make()), Answer::ok);
    EXPECT_EQ(reply.get(field::session_timeout), 100U);
    EXPECT_EQ(ask(about(Procedure::remove_session)), Answer::ok);
    EXPECT_EQ(named(), ours);
    EXPECT_EQ(ask(about(Procedure::remove_session)), Answer::ok);
    EXPECT_FALSE(named().valid());
    EXPECT_EQ(ask(about(Procedure::remove_session)), Answer::no_session);
}

TEST_F(SelftestSession, AnotherConsoleIsToldWhoHoldsTheNode) {
    ask(make());
    EXPECT_EQ(ask(make(theirs, "second")), Answer::busy);
    EXPECT_EQ(named(), ours);
    EXPECT_EQ(reply.get(field::session_timeout), 100U);
    EXPECT_STREQ(reply.get(field::make::holder).data(), "first");
    EXPECT_EQ(ask(about(Procedure::remove_session, theirs)), Answer::busy);
    EXPECT_EQ(ask(about(Procedure::stat, theirs)), Answer::no_session);
    EXPECT_EQ(ask(batch(BatchAction::run).with(field::session, theirs)), Answer::no_session);
    EXPECT_EQ(ask(server_test().with(field::test::session, theirs)), Answer::no_entry);
}

TEST_F(SelftestSession, AForcedSessionAbortsTheOldOneWhichIsAZombieUntilItDrains) {
    ask(make());
    ask(client_test());
    run_batch();
    EXPECT_EQ(ask(make(theirs).with(field::make::force, 1)), Answer::ok);
    EXPECT_EQ(named(), theirs);
    EXPECT_EQ(session.order(test), Session::Order::abort);
    session.count_errors(test, 1);
    EXPECT_EQ(counters(theirs).zombie_sessions, 1U);
    session.unit_ended(test);
    EXPECT_EQ(counters(theirs).zombie_sessions, 0U);
    EXPECT_EQ(counters(theirs).brw_errors, 0U);
    EXPECT_EQ(ask(batch(BatchAction::run).with(field::session, theirs)), Answer::no_entry);
}

TEST_F(SelftestSession, DebugDescribesAnySessionAndStatNeedsOne) {
    EXPECT_EQ(ask(about(Procedure::debug)), Answer::no_session);
    EXPECT_EQ(ask(about(Procedure::stat)), Answer::no_session);
    ask(make(ours, std::string(32, 'n')));
    EXPECT_EQ(ask(about(Procedure::debug, theirs)), Answer::ok);
    EXPECT_EQ(reply.get(field::session_timeout), 100U);
    EXPECT_EQ(reply.get(field::debug::name).data(), std::string(31, 'n'));
    now += 1500ms;
    EXPECT_EQ(counters().running_ms, 1500U);
}

TEST_F(SelftestSession, AnyConsolesRequestPutsOffTheIdleTimeout) {
    ask(make());
    now += 99s;
    ask(about(Procedure::stat, theirs));
    now += 99s;
    EXPECT_EQ(ask(about(Procedure::debug)), Answer::ok);
    now += 100s;
    EXPECT_EQ(ask(about(Procedure::debug)), Answer::no_session);
}

TEST_F(SelftestSession, RequestsMustCarryTheFeaturesThatMadeTheSession) {
    EXPECT_EQ(ask(make().with(field::features, 3)), Answer::protocol);
    EXPECT_EQ(reply.get(field::features), 1U);
    EXPECT_EQ(ask(make().with(field::features, 0)), Answer::ok);
    EXPECT_EQ(reply.get(field::features), 0U);
    for (const Request& request : {about(Procedure::remove_session), about(Procedure::stat),
                                   batch(BatchAction::run), server_test()}) {
        EXPECT_EQ(ask(request), Answer::protocol);
        EXPECT_EQ(named(), ours);
        EXPECT_EQ(reply.get(field::features), 1U);
    }
    EXPECT_EQ(ask(about(Procedure::debug)), Answer::ok);
    EXPECT_EQ(reply.get(field::features), 0U);
}

TEST_F(SelftestSession, AMalformedTestIsRefusedBeforeTheSessionIsLookedAt) {
    for (const Request& request :
         {server_test().with(field::test::loop, 0), server_test().with(field::test::concurrency, 0),
          server_test().with(field::test::concurrency, 1025),
          server_test().with(field::test::session, SessionId{}),
          server_test().with(field::test::procedure, Procedure::stat), client_test(0),
          client_test(max_span + 1)}) {
        EXPECT_EQ(ask(request), Answer::invalid);
    }
    EXPECT_EQ(ask(server_test()), Answer::no_entry);
}

TEST_F(SelftestSession, AClientRefusesBulkThatCouldCrashAKernelServer) {
    ask(make());
    for (const std::uint32_t length : {0U, 4U, 4097U, 1048584U}) {
        EXPECT_EQ(ask(client_test().with(field::test::length, length)), Answer::invalid);
    }
    for (const std::uint16_t check : {0, 4, 5}) {
        EXPECT_EQ(ask(client_test().with(field::test::check, check)), Answer::invalid);
    }
    EXPECT_EQ(ask(client_test().with(field::test::operation, 3)), Answer::invalid);
    EXPECT_EQ(ask(client_test().with(field::test::offset, 4)), Answer::invalid);
    run_batch();
    EXPECT_TRUE(started.empty());
}

TEST_F(SelftestSession, WithoutTheFeatureLengthsAndLongListsAreInPages) {
    servers.assign(max_span, server_nid);
    servers.push_back(ours.console);
    ask(make().with(field::features, 0));
    EXPECT_EQ(ask(client_test(servers.size())
                      .with(field::features, 0)
                      .with(field::test::paged_operation, wire_write)
                      .with(field::test::pages, 3)
                      .with(field::test::paged_check, 2)),
              Answer::ok);
    ask(batch(BatchAction::run).with(field::features, 0));
    session.offer_streams([&](Nid server, Session::TestId, const Session::Traffic& what) {
        started.push_back(server);
        traffic = what;
        return true;
    });
    EXPECT_EQ(started, servers);
    EXPECT_EQ(traffic.workload.length, 3 * 4096U);
    EXPECT_EQ(traffic.workload.check, Check::simple);
    EXPECT_EQ(traffic.features, 0U);
}

TEST_F(SelftestSession, TestsBeyondTheNodesRoomAreRefused) {
    ask(make());
    EXPECT_EQ(ask(client_test().with(field::test::concurrency, 512)), Answer::ok);
    EXPECT_EQ(ask(client_test()), Answer::no_memory);
    for (std::size_t count = 1; count < Session::max_tests; ++count) {
        ASSERT_EQ(ask(server_test()), Answer::ok);
    }
    EXPECT_EQ(ask(server_test()), Answer::no_memory);
}

TEST_F(SelftestSession, AQueryCountsRunningTestsOrOneTestsUnits) {
    ask(make());
    ask(server_test());
    servers.push_back(ours.console);
    ask(client_test(2).with(field::test::concurrency, 3));
    EXPECT_EQ(active(), 0U);
    run_batch();
    EXPECT_EQ(active(), 1U);
    EXPECT_EQ(active(1), 0U);
    EXPECT_EQ(active(2), 6U);
    EXPECT_EQ(counters().active_batches, 1U);
    EXPECT_EQ(ask(batch(BatchAction::query, 3)), Answer::no_entry);
    EXPECT_EQ(ask(batch(BatchAction::query, -1)), Answer::invalid);
    EXPECT_EQ(ask(batch(BatchAction::query).with(field::batch::id, BatchId{8})), Answer::no_entry);
    ask(batch(BatchAction{9}));
    EXPECT_EQ(verdict.action, Action::drop);
}

TEST_F(SelftestSession, ARunningBatchTakesNoTestAndRunsAgainOnlyOnceIdle) {
    ask(make());
    ask(client_test());
    run_batch();
    run_batch();
    EXPECT_EQ(started.size(), 1U);
    EXPECT_EQ(ask(server_test()), Answer::busy);
    ask(batch(BatchAction::stop));
    EXPECT_EQ(session.order(test), Session::Order::stop);
    ask(batch(BatchAction::stop).with(field::batch::abort, 1));
    EXPECT_EQ(session.order(test), Session::Order::abort);
    session.unit_ended(test);
    run_batch();
    EXPECT_EQ(started.size(), 2U);
    EXPECT_EQ(session.order(test), Session::Order::go);
}

TEST_F(SelftestSession, ABatchStoppedBeforeAnyShardTookItIsIdleAtOnce) {
    ask(make());
    ask(client_test());
    ask(batch(BatchAction::run));
    ask(batch(BatchAction::stop));
    EXPECT_FALSE(session.has_unstarted_streams());
    EXPECT_EQ(active(), 0U);
}

TEST_F(SelftestSession, ARequestInTheOtherByteOrderMeansTheSame) {
    Request request = make();
    for (const auto& [offset, size] : {std::pair{0, 4}, {4, 4}, {20, 4}, {32, 8}, {40, 8}}) {
        std::reverse(&request.message.bytes[offset], &request.message.bytes[offset + size]);
    }
    EXPECT_EQ(ask(request), Answer::ok);
    EXPECT_EQ(named(), ours);
    ask(about(Procedure::debug));
    EXPECT_STREQ(reply.get(field::debug::name).data(), "first");
}

TEST(SelftestPattern, AFullCheckSeesAnyWrongByteAndASimpleOneThoseAtTheEnds) {
    for (const std::size_t length : {8, 16, 72}) {
        std::vector<std::byte> data(length);
        fill_with_pattern(data);
        EXPECT_TRUE(holds_pattern(data, Check::full, false));
        for (std::size_t at = 0; at < length; ++at) {
            data[at] ^= std::byte{1};
            EXPECT_FALSE(holds_pattern(data, Check::full, false));
            EXPECT_EQ(holds_pattern(data, Check::simple, false), at >= 8 && at < length - 8);
            EXPECT_TRUE(holds_pattern(data, Check::none, false));
            data[at] ^= std::byte{1};
        }
    }
}

TEST(SelftestPattern, ThePatternIsInItsSendersByteOrder) {
    std::vector<std::byte> data(64);
    fill_with_pattern(data, 0xb3eeb2eeb1eeb0ee);
    EXPECT_TRUE(holds_pattern(data, Check::full, true));
    EXPECT_FALSE(holds_pattern(data, Check::full, false));
}

TEST(SelftestPattern, NoCheckedWordOfAnEarlierTransferSurvivesPoisoning) {
    std::vector<std::byte> data(3 * page_bytes + 8);
    fill_with_pattern(data);
    poison(data, Check::simple);
    EXPECT_FALSE(holds_pattern(std::span{data}.first(8), Check::full, false));
    EXPECT_FALSE(holds_pattern(std::span{data}.last(8), Check::full, false));
    poison(data, Check::full);
    for (std::size_t at = 0; at < data.size(); at += 8) {
        ASSERT_FALSE(holds_pattern(std::span{data}.subspan(at, 8), Check::full, false));
    }
}

class SelftestSinks : public testing::Test {
protected:
    std::vector<std::byte> memory = std::vector<std::byte>(4 * page_bytes);
    Sinks sinks{memory, 3 * page_bytes};
    Claims granted;
    std::array<Claim, 4> claims;
};

TEST_F(SelftestSinks, UncheckedDataSharesMemoryAndCheckedDataDoesNot) {
    sinks.claim(claims[0], 8, true, granted);
    sinks.claim(claims[1], 3 * page_bytes, true, granted);
    sinks.claim(claims[2], 8, false, granted);
    sinks.claim(claims[3], 8, false, granted);
    EXPECT_EQ(claims[0].sink.data(), claims[1].sink.data());
    EXPECT_EQ(claims[2].sink.data(), &memory[3 * page_bytes]);
    sinks.release(claims[0]);
    EXPECT_TRUE(claims[3].sink.empty());
    sinks.release(claims[1]);
    EXPECT_EQ(claims[3].sink.size(), 8U);
}

TEST_F(SelftestSinks, SmallClaimsDoNotOvertakeALargeOneUntilItGivesUp) {
    sinks.claim(claims[0], 2 * page_bytes, false, granted);
    sinks.claim(claims[1], 3 * page_bytes, false, granted);
    sinks.claim(claims[2], 8, false, granted);
    EXPECT_EQ(granted.size(), 1U);
    sinks.release(claims[1]);
    EXPECT_EQ(&granted.back(), &claims[2]);
}

}  // namespace
}  // namespace ulnet::selftest
