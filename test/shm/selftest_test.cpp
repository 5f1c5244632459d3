#include <gtest/gtest.h>

#include <future>

#include "shm/selftest_capture.hpp"
#include "shm/selftest_lab.hpp"

namespace ulnet::selftest {
namespace {

using namespace std::chrono_literals;
using lab::eventually;
using lab::HandPeer;
using lab::must;
using lab::nid;
using lab::Tested;

constexpr BatchId the_batch{1};

/// Node 1 is the console's. The parameter says whether the extensions are on.
class Selftest : public testing::TestWithParam<bool> {
protected:
    Console console_of(const std::vector<Nid>& members, ConsoleOptions options = {}) {
        Console console = must(Console::open(home, std::move(options)));
        for (const auto& added : console.add_nodes(members)) must(added);
        return console;
    }
    static Statistics stat(Console& console, Nid node) {
        return must(console.statistics({&node, 1}).front());
    }
    static SessionInfo inspect(Console& console, Nid node) {
        return must(console.inspect({&node, 1}).front());
    }
    static bool comes_to_rest(Console& console) {
        return eventually([&] { return must(console.query(the_batch)) == 0; });
    }
    static std::vector<Workload> every_workload() {
        std::vector<Workload> all{{Operation::ping}};
        for (const auto operation : {Operation::read, Operation::write}) {
            for (const std::uint32_t length : {8, 3976, 4096, 68 << 10, 1 << 20}) {
                for (const auto check : {Check::none, Check::simple, Check::full}) {
                    all.push_back({operation, length, check});
                }
            }
        }
        return all;
    }
    static std::uint64_t bytes_of(const std::vector<Workload>& workloads, Operation operation) {
        std::uint64_t sum = 0;
        for (const Workload& each : workloads) sum += each.operation == operation ? each.length : 0;
        return sum;
    }

    Node home = lab::start_node(1, GetParam());
    const std::vector<Nid> two{nid(2)};
};

INSTANTIATE_TEST_SUITE_P(Extensions, Selftest, testing::Bool(),
                         [](const auto& info) { return info.param ? "on" : "off"; });

Message from_hex(std::string_view hex) {
    Message message;
    for (std::size_t at = 0; at < hex.size() / 2; ++at) {
        message.bytes[at] = std::byte(std::stoi(std::string{hex.substr(2 * at, 2)}, nullptr, 16));
    }
    return message;
}

requests::Request captured(const capture::Exchange& exchange) {
    requests::Request request{Procedure::debug, from_hex(exchange.request)};
    while (!request.message.is_request(request.procedure)) {
        request.procedure = Procedure{static_cast<std::uint32_t>(request.procedure) + 1};
    }
    return request;
}

TEST_P(Selftest, AServerAnswersAKernelsRequestsAsAKernelDid) {
    const Tested server{2, GetParam()};
    HandPeer lst{3, GetParam()};
    for (const capture::Exchange& exchange : capture::of_a_server) {
        const auto request = captured(exchange);
        const bool bulk = request.procedure == Procedure::brw;
        const auto data = lst.bulk(bulk ? request.message.get(field::brw::length) : 0);
        const bool write = request.message.get(field::brw::operation) == wire_write;
        requests::fill_with_pattern(data, write ? 0xeeb0eeb1eeb2eeb3 : 0);
        lst.send(nid(2), request, data);
        Message reply = lst.reply(), expected = from_hex(exchange.reply);
        if (request.procedure == Procedure::stat) {
            // The clock differs, and so does the traffic of discovery.
            for (Message* each : {&reply, &expected}) {
                std::fill_n(&each->bytes[44], 4, std::byte{});
                std::fill(&each->bytes[100], each->bytes.end(), std::byte{});
            }
        }
        EXPECT_EQ(reply.bytes, expected.bytes) << exchange.request;
        EXPECT_TRUE(!bulk || load<std::uint64_t>(&data[8], false) == 0xeeb0eeb1eeb2eeb3);
    }
}

TEST_P(Selftest, AClientObeysAKernelsConsoleAsAKernelDid) {
    const Tested client{2, GetParam()}, server{4, GetParam()};
    Console console = console_of({nid(4)});
    HandPeer lst{3, GetParam()};
    const auto list = lst.bulk(destination_bytes);
    std::memcpy(list.data(), requests::destinations({nid(4)}).data(), list.size());
    for (const capture::Exchange& exchange : capture::of_a_client) {
        const auto request = captured(exchange);
        const auto expected = from_hex(exchange.reply).bytes;
        const bool query = request.procedure == Procedure::batch &&
                           request.message.get(field::batch::action) == BatchAction::query;
        const auto exposed = request.procedure == Procedure::test ? list : std::span<std::byte>{};
        // The kernel had finished by the time it was asked.
        EXPECT_TRUE(eventually([&] {
            const auto reply = lst.ask(nid(2), request, exposed).bytes;
            EXPECT_TRUE(query || reply == expected) << exchange.request;
            return !query || reply == expected;
        }));
    }
    const Statistics served = stat(console, nid(4));
    EXPECT_EQ(served.rpcs_received, 2 + 3 + 2 + 2U);
    EXPECT_EQ(served.bulk_get, 2 * 4096U);
    EXPECT_EQ(served.bulk_put, 2 * 8192U);
}

TEST_P(Selftest, EveryCheckAndSizePassesFromTheConsolesOwnClient) {
    const Tested server{2, GetParam()};
    Console console = console_of(two);
    const auto workloads = every_workload();
    for (const Workload& workload : workloads) {
        must(console.add_servers(two, workload, 4).front());
        for (const Completion& rpc : lab::run_client(home, {workload, two, 4}, 6)) {
            EXPECT_EQ(rpc.status, Errc::ok) << workload.length;
            EXPECT_GT(rpc.latency, 0ns);
        }
    }
    const Statistics served = stat(console, nid(2));
    EXPECT_EQ(served.bulk_get, 6 * bytes_of(workloads, Operation::write));
    EXPECT_EQ(served.bulk_put, 6 * bytes_of(workloads, Operation::read));
    EXPECT_EQ(served.rpcs_received, 2 + 7 * workloads.size());
    EXPECT_EQ(served.rpcs_dropped + served.rpc_errors, 0U);
}

TEST_P(Selftest, EveryCheckAndSizePassesAtOnceBetweenTwoOtherNodesBothWays) {
    const Tested left{2, GetParam()}, right{3, GetParam()};
    Console console = console_of({nid(2), nid(3)});
    const auto workloads = every_workload();
    for (const Workload& workload : workloads) {
        must(console.add_test({the_batch, workload, {nid(2), nid(3)}, {nid(3), nid(2)}, 2, 3}));
    }
    must(console.run(the_batch));
    ASSERT_TRUE(comes_to_rest(console));
    for (const Nid node : {nid(2), nid(3)}) {
        const Statistics counted = stat(console, node);
        EXPECT_EQ(counted.brw_errors + counted.ping_errors + counted.rpc_errors, 0U);
        EXPECT_EQ(counted.rpcs_sent, 6 * workloads.size());
        EXPECT_EQ(counted.bulk_put, 6 * bytes_of(workloads, Operation::read));
    }
}

TEST_P(Selftest, StatCountsTheLnetMessagesOfAPingAsAKernelDoes) {
    const Tested server{2, GetParam()};
    Console console = console_of(two);
    must(home.discover(nid(2)));
    // Discovery can still be adding messages of its own at first.
    EXPECT_TRUE(eventually([&] {
        const Statistics before = stat(console, nid(2));
        lab::run_client(home, {{Operation::ping}, two, 1}, 10);
        const Statistics after = stat(console, nid(2));
        return after.recv_count - before.recv_count == 11 &&
               after.send_count - before.send_count == 11 &&
               after.recv_length - before.recv_length == 11 * Message::size;
    }));
}

TEST_P(Selftest, MoreRequestsThanAServerHasBuffersAllWaitTheirTurn) {
    const Tested server{2, GetParam()};
    for (const Completion& rpc : lab::run_client(
             home, {{Operation::write, 8192, Check::full}, {nid(2), nid(2)}, 1024}, 2000)) {
        ASSERT_EQ(rpc.status, Errc::ok);
    }
}

TEST_P(Selftest, OneSessionSpansAllOfANodesShards) {
    Tested wide{2, GetParam(), {}, 2};
    const Tested first{3, GetParam()}, second{4, GetParam()};
    EXPECT_EQ(must(wide.node.place(nid(3), 0)), 0U);
    EXPECT_EQ(must(wide.node.place(nid(4), 1)), 1U);
    Console console = console_of({nid(2), nid(3), nid(4)});
    const Workload workload{Operation::read, 8192, Check::full};
    must(console.add_test({the_batch, workload, two, {nid(3), nid(4)}, 2, 5, 1, 2}));
    must(console.add_test({the_batch, workload, {nid(3), nid(4)}, two, 2, 5}));
    must(console.run(the_batch));
    ASSERT_TRUE(comes_to_rest(console));
    EXPECT_EQ(stat(console, nid(2)).brw_errors, 0U);
    EXPECT_EQ(stat(console, nid(2)).bulk_put, 20 * 8192U);
    for (const Nid node : {nid(3), nid(4)}) EXPECT_EQ(stat(console, node).bulk_put, 10 * 8192U);

    // A console on the wide node reaches peers of either shard, and each sees the same session.
    must(console.end_session());
    Console its_own = must(Console::open(wide.node));
    for (const auto& added : its_own.add_nodes({{nid(3), nid(4)}})) must(added);
    EXPECT_EQ(inspect(console, nid(4)).console, nid(2));
}

TEST_P(Selftest, AnEndlessBatchRunsUntilItIsStoppedOrItsSessionEnds) {
    Tested client{2, GetParam()};
    const Tested server{3, GetParam()};
    Console console = console_of({nid(2), nid(3)});
    must(console.add_test({the_batch, {Operation::write, 8192, Check::full}, two, {nid(3)}, 4}));
    for (const bool abort : {false, true}) {
        const auto before = stat(console, nid(2)).rpcs_sent;
        must(console.run(the_batch));
        EXPECT_TRUE(eventually([&] { return stat(console, nid(2)).rpcs_sent > before + 20; }));
        EXPECT_EQ(must(console.query(the_batch)), 1U);
        must(console.stop(the_batch, abort));
        ASSERT_TRUE(comes_to_rest(console));
        EXPECT_EQ(stat(console, nid(2)).brw_errors, 0U);
    }
    must(console.run(the_batch));
    must(console.end_session());
    must(console.add_nodes(two).front());
    EXPECT_TRUE(eventually([&] { return stat(console, nid(2)).zombie_sessions == 0; }));
    EXPECT_EQ(stat(console, nid(2)).active_batches, 0U);
}

TEST_P(Selftest, ATestNodeCanBeDestroyedUnderLoadAndItsClientCountsTheFailure) {
    const Tested client{2, GetParam(), {.rpc_timeout = 300ms}};
    std::optional<Tested> server{std::in_place, 3, GetParam()};
    Console console = console_of({nid(2), nid(3)});
    must(console.add_test({the_batch, {Operation::write, 1 << 20, Check::full}, two, {nid(3)}, 4}));
    must(console.run(the_batch));
    server.reset();
    ASSERT_TRUE(comes_to_rest(console));
    EXPECT_EQ(stat(console, nid(2)).brw_errors, 4U);
}

TEST_P(Selftest, AServerNoticesACorruptWrite) {
    const Tested server{2, GetParam()};
    HandPeer client{3, GetParam()};
    const auto data = client.bulk(68 << 10);
    const auto write = [&](Check check, std::optional<std::size_t> spoiled) {
        requests::fill_with_pattern(data);
        if (spoiled) data[*spoiled] ^= std::byte{4};
        return client.ask(nid(2), requests::brw(wire_write, data.size(), check), data)
            .get(field::answer);
    };
    EXPECT_EQ(write(Check::full, {}), Answer::ok);
    EXPECT_EQ(write(Check::full, 40001), Answer::bad_data);
    EXPECT_EQ(write(Check::simple, data.size() - 1), Answer::bad_data);
    EXPECT_EQ(write(Check::none, 0), Answer::ok);
    EXPECT_EQ(write(Check{wire_check_discard}, 0), Answer::ok);
}

TEST_P(Selftest, AClientNoticesCorruptShortAndRefusedReads) {
    HandPeer server{2, GetParam()};
    auto client = std::async(std::launch::async, [&] {
        return lab::run_client(home, {{Operation::read, 8192, Check::full}, two, 1}, 4);
    });
    Message reply;
    reply.make_reply(Procedure::brw, known_features);
    const auto data = server.bulk(8192);
    requests::fill_with_pattern(data);
    server.answer(nid(1), server.receive(Procedure::brw), reply, data);
    server.answer(nid(1), server.receive(Procedure::brw), reply, data.first(4096));
    data[5000] ^= std::byte{1};
    server.answer(nid(1), server.receive(Procedure::brw), reply, data);
    reply.set(field::answer, Answer::invalid);
    server.answer(nid(1), server.receive(Procedure::brw), reply);
    ASSERT_TRUE(server.until([&] { return client.wait_for(0s) == std::future_status::ready; }));

    std::vector<std::pair<Errc, bool>> ends;
    for (const Completion& rpc : client.get()) ends.emplace_back(rpc.status, rpc.corrupt);
    EXPECT_EQ(ends, (decltype(ends){{Errc::ok, false},
                                    {Errc::malformed, false},
                                    {Errc::malformed, true},
                                    {Errc::remote_error, false}}));
}

TEST_P(Selftest, ANodeCountsAWrongEchoAsAPingError) {
    const Tested client{2, GetParam()};
    HandPeer peer{3, GetParam()};
    auto list = requests::destinations({nid(3)});
    peer.ask(nid(2), requests::make());
    peer.ask(nid(2), requests::client_test().with(field::test::procedure, Procedure::ping), list);
    peer.ask(nid(2), requests::batch(BatchAction::run));
    const Message ping = peer.receive(Procedure::ping);
    Message echo;
    echo.make_reply(Procedure::ping, known_features);
    echo.set(field::ping::echoed_magic, ping_magic);
    echo.set(field::ping::echoed_sequence, ping.get(field::ping::sequence) + 1);
    peer.answer(nid(2), ping, echo);
    EXPECT_TRUE(eventually([&] {
        return peer.ask(nid(2), requests::about(Procedure::stat)).statistics().ping_errors == 1;
    }));
}

TEST_P(Selftest, AServerRefusesOrDropsMalformedRequestsAndCarriesOn) {
    const Tested server{2, GetParam()};
    HandPeer peer{3, GetParam()};
    const auto answer = [&](const requests::Request& request) {
        return peer.ask(nid(2), request).get(field::answer);
    };
    const auto read = requests::brw(wire_read, 4096, Check::full);
    for (const std::uint32_t length : {0U, 12U, (1U << 20) + 8}) {
        EXPECT_EQ(answer(read.with(field::brw::length, length)), Answer::invalid);
    }
    EXPECT_EQ(answer(read.with(field::brw::check, 0)), Answer::invalid);
    EXPECT_EQ(answer(read.with(field::brw::operation, 0)), Answer::invalid);
    EXPECT_EQ(answer(read.with(field::features, 0).with(field::brw::length, 8)), Answer::invalid);
    EXPECT_EQ(answer(read.with(field::features, 2)), Answer::protocol);
    EXPECT_EQ(answer(requests::make().with(field::version, 2)), Answer::protocol);

    const auto other = requests::make(requests::theirs);
    peer.send(nid(2), other, {}, Message::size - 1);
    peer.send(nid(2), other.with(field::magic, 1));
    peer.send(nid(2), other.with(field::type, 2));
    peer.send(nid(2), requests::blank(Procedure::ping));
    EXPECT_EQ(answer(requests::make()), Answer::ok);
    EXPECT_EQ(peer.ask(nid(2), requests::about(Procedure::stat)).statistics().rpcs_dropped, 4U);
}

TEST_P(Selftest, WhatCouldCrashAKernelIsRefusedBeforeAnythingIsSent) {
    const Tested server{2, GetParam()};
    Console console = console_of(two);
    const auto received = stat(console, nid(2)).rpcs_received;
    for (const Workload& workload : {Workload{Operation::write, 4095},
                                     {Operation::read, 0},
                                     {Operation::read, (1 << 20) + 8},
                                     {Operation::write, 4096, Check{0}},
                                     {Operation::write, 4096, Check{wire_check_discard}},
                                     {Operation{3}, 4096}}) {
        EXPECT_EQ(console.add_test({the_batch, workload, two, two}).error().code,
                  Errc::invalid_argument);
        EXPECT_EQ(console.add_servers(two, workload, 1).front().error().code,
                  Errc::invalid_argument);
        EXPECT_EQ(Client::create(home, {workload, two}).error().code, Errc::invalid_argument);
    }
    EXPECT_FALSE(console.add_test({.clients = two, .servers = two, .concurrency = 1025}));
    EXPECT_FALSE(console.add_test({.clients = two, .servers = two, .loop = 0}));
    EXPECT_FALSE(console.add_test({.clients = two, .servers = two, .span = 2}));
    EXPECT_FALSE(console.add_test({.clients = two, .servers = {nid(9)}}));
    EXPECT_EQ(stat(console, nid(2)).rpcs_received, received + 1);
}

TEST_P(Selftest, AConsoleTakesAnothersNodeOnlyByForce) {
    const Tested node{2, GetParam()};
    std::optional<Console> first{console_of(two, {.name = "first\x1b"})};
    Console second = must(Console::open(home));
    const Error refusal = second.add_nodes(two).front().error();
    EXPECT_EQ(refusal.code, Errc::already_exists);
    EXPECT_NE(refusal.message.find("\"first?\" of 1@shm"), std::string::npos) << refusal.message;
    EXPECT_EQ(second.state(nid(2)), NodeState::busy);
    must(second.end_session());
    EXPECT_EQ(inspect(*first, nid(2)).state, NodeState::active);

    Console third = console_of(two, {.name = "third", .force = true});
    EXPECT_EQ(first->statistics(two).front().error().code, Errc::already_exists);
    first.reset();
    EXPECT_EQ(inspect(second, nid(2)).name, "third");
}

TEST_P(Selftest, AConsoleEndsItsSessionHoweverOftenItAddedTheNode) {
    const Tested node{2, GetParam()};
    console_of({nid(2), nid(2), nid(2)});
    Console next = must(Console::open(home));
    EXPECT_EQ(inspect(next, nid(2)).state, NodeState::unknown);
}

TEST_P(Selftest, AConsoleKeepsItsSessionAliveWhileASilentOnesEnds) {
    const Tested kept{2, GetParam(), {.session_timeout = 2s}};
    const Tested left{3, GetParam(), {.session_timeout = 2s}};
    Console console = console_of(two);
    HandPeer{4, GetParam()}.ask(nid(3), requests::make());
    std::this_thread::sleep_for(2300ms);
    EXPECT_EQ(inspect(console, nid(2)).state, NodeState::active);
    EXPECT_EQ(inspect(console, nid(3)).state, NodeState::unknown);
}

TEST_P(Selftest, EachNodeThatDoesNotAnswerFailsForItsOwnReason) {
    const Node without_selftest = lab::start_node(3, GetParam());
    Console console = must(Console::open(home, {.timeout = 1s}));
    const auto added = console.add_nodes({{nid(3), nid(4)}});
    EXPECT_EQ(added[0].error().code, Errc::timed_out);
    EXPECT_EQ(added[1].error().code, Errc::no_listener);
    EXPECT_EQ(console.state(nid(3)), NodeState::down);
}

TEST_P(Selftest, AnInterruptedCallReturnsWithoutItsAnswers) {
    const Node without_selftest = lab::start_node(2, GetParam());
    Console console =
        must(Console::open(home, {.timeout = 1h, .interrupted = [] { return true; }}));
    EXPECT_EQ(console.inspect(two).front().error().code, Errc::cancelled);
}

}  // namespace
}  // namespace ulnet::selftest
