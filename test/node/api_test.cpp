#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include <rte_eal.h>

#include "base/file_descriptor.hpp"
#include "node/rig.hpp"

namespace ulnet::node_test {
namespace {

struct TwoNodes : testing::Test {
    Node a = start_node(1), b = start_node(2);
    Store store{b};
    const Nid nid_a = shm_nid(1), nid_b = shm_nid(2);
};

TEST_F(TwoNodes, APutArrivesWithItsSenderAndItsHeaderData) {
    std::array<std::byte, 40> payload{};
    fill(payload, 1);
    Port port{a};
    port.put({.target = nid_b, .portal = portal, .header_data = 77, .payload = payload, .user = 5});

    const Event arrival = store.ports[0].next(), sent = port.next();
    EXPECT_EQ(arrival.type, EventType::put);
    EXPECT_EQ(arrival.peer, nid_a);
    EXPECT_EQ(arrival.header_data, 77U);
    EXPECT_TRUE(is_filled(store.memory.bytes().first(arrival.length), 1));
    EXPECT_EQ(arrival.length, payload.size());
    EXPECT_TRUE(sent.ok() && sent.last && sent.type == EventType::sent && sent.user == 5);
}

TEST_F(TwoNodes, AllocatedMemoryIsZeroedAlignedAndGoodForTheLargestMessage) {
    const Buffer buffer = must(a.allocate(max_payload));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 4096, 0U);
    EXPECT_EQ(std::count(buffer.data(), buffer.data() + max_payload, std::byte{0}), max_payload);
    Port port{a};
    EXPECT_EQ(round_trip(port, nid_b, buffer.bytes()), Errc::ok);
    EXPECT_EQ(code_of(a.allocate(std::size_t{1} << 50)), Errc::out_of_memory);
}

TEST_F(TwoNodes, OwnMemoryCanBeSentOnlyWhileItIsRegistered) {
    std::vector<std::byte> own(100'000);
    const auto try_put = [&] {
        Errc refusal{};
        a.run([&](Shard& shard) {
            refusal = shard.open()->put({.target = nid_b, .portal = portal, .payload = own});
        });
        return refusal;
    };
    EXPECT_EQ(try_put(), Errc::unregistered_memory);
    {
        const Region region = must(a.register_memory(own));
        Port port{a};
        EXPECT_EQ(round_trip(port, nid_b, own), Errc::ok);
    }
    EXPECT_EQ(try_put(), Errc::unregistered_memory);
}

TEST_F(TwoNodes, APingListsThePeersNidsAndNamesAnAbsentPeer) {
    const PingReply reply = must(a.ping(nid_b, patience));
    ASSERT_EQ(reply.interfaces.size(), 1U);
    EXPECT_EQ(reply.interfaces[0].nid, nid_b);
    EXPECT_EQ(reply.pid, lustre_pid);

    const auto absent = a.ping(shm_nid(9), patience);
    ASSERT_EQ(code_of(absent), Errc::no_listener);
    EXPECT_NE(absent.error().message.find("9@shm"), std::string::npos);
    EXPECT_EQ(code_of(a.ping(shm_nid(2, 5))), Errc::no_route);
    EXPECT_EQ(code_of(a.ping(nid_b, 0ms)), Errc::invalid_argument);
}

TEST_F(TwoNodes, AnInterfaceCanBeAddedUsedAndRemoved) {
    const Buffer older = must(a.allocate(100'000));
    EXPECT_EQ(must(a.add_interface(interface_for(shm_nid(1, 1)))), shm_nid(1, 1));
    must(b.add_interface(interface_for(shm_nid(2, 1))));
    EXPECT_EQ(a.nids(), (std::vector{nid_a, shm_nid(1, 1)}));
    EXPECT_NE(code_of(a.add_interface(interface_for(shm_nid(1, 1)))), Errc::ok);
    {
        Port port{a};
        EXPECT_EQ(round_trip(port, shm_nid(2, 1), older.bytes()), Errc::ok);
    }

    must(a.remove_interface(shm_nid(1, 1)));
    EXPECT_EQ(a.nids(), std::vector{nid_a});
    EXPECT_EQ(code_of(a.remove_interface(shm_nid(1, 1))), Errc::not_found);
    EXPECT_EQ(round_trip(a, nid_b), Errc::ok);
    EXPECT_EQ(code_of(b.add_interface(interface_for(shm_nid(1, 1)))), Errc::ok);
}

TEST_F(TwoNodes, DiscoveryLearnsThatTwoNidsAreOnePeer) {
    must(a.add_interface(interface_for(shm_nid(1, 1))));
    must(b.add_interface(interface_for(shm_nid(2, 1))));
    EXPECT_EQ(must(a.discover(shm_nid(2, 1), patience)).interfaces.size(), 2U);
    const std::vector<PathStatus> paths = a.status().paths;
    ASSERT_FALSE(paths.empty());
    for (const PathStatus& path : paths) EXPECT_TRUE(path.discovered && path.primary == nid_b);
}

TEST_F(TwoNodes, SettingsShowEachChangeAndNoRefusedOne) {
    Settings expected = a.settings();
    expected.interfaces[0].tunables.peer_credits = 32;
    expected.global.retry_count = 1;
    expected.routes = {{.net = Net::of(NetType::shm, 3), .gateway = nid_b}};
    expected.peers = {{.nids = {shm_nid(5), shm_nid(6)}}};
    must(a.set_tunables(nid_a, expected.interfaces[0].tunables));
    must(a.set_global(expected.global));
    must(a.add_route(expected.routes[0]));
    must(a.add_peers(expected.peers));
    EXPECT_TRUE(a.settings() == expected);
    EXPECT_EQ(a.status().routes.size(), 1U);

    Tunables bad = expected.interfaces[0].tunables;
    bad.peer_credits = 100'000;
    EXPECT_EQ(code_of(a.set_tunables(nid_a, bad)), Errc::invalid_argument);
    EXPECT_EQ(code_of(a.set_tunables(shm_nid(8), {})), Errc::not_found);
    EXPECT_EQ(code_of(a.remove_peer(shm_nid(8))), Errc::not_found);
    EXPECT_TRUE(a.settings() == expected);

    must(a.remove_route(expected.routes[0].net, nid_b));
    must(a.remove_peer(shm_nid(5)));
    EXPECT_TRUE(a.settings().routes.empty() && a.settings().peers.empty());
}

TEST_F(TwoNodes, TheMessageAfterADisconnectOpensANewConnection) {
    ASSERT_EQ(round_trip(a, nid_b), Errc::ok);
    const std::uint64_t opened = a.counters().connections_opened;
    must(a.disconnect(nid_b));
    ASSERT_TRUE(eventually([&] { return a.counters().connections_closed > 0; }));
    EXPECT_EQ(round_trip(a, nid_b), Errc::ok);
    EXPECT_GT(a.counters().connections_opened, opened);
}

TEST_F(TwoNodes, AnInjectedFaultHoldsUntilItIsCleared) {
    must(b.inject({.kind = Fault::Kind::reject_connects, .reject_as = RejectAs::fatal}));
    EXPECT_EQ(round_trip(a, nid_b), Errc::rejected);
    b.clear_faults();
    EXPECT_TRUE(eventually([&] { return round_trip(a, nid_b) == Errc::ok; }));
}

TEST_F(TwoNodes, TracingLogsAPeersMessagesOnlyWhileItIsOn) {
    const auto log_of_a_round_trip = [&] {
        testing::internal::CaptureStderr();
        EXPECT_EQ(round_trip(a, nid_b), Errc::ok);
        return testing::internal::GetCapturedStderr();
    };
    must(a.trace(nid_b, true));
    EXPECT_NE(log_of_a_round_trip().find("2@shm"), std::string::npos);
    must(a.trace(nid_b, false));
    EXPECT_EQ(log_of_a_round_trip().find("2@shm"), std::string::npos);
}

TEST_F(TwoNodes, ClearingStatisticsRestartsTheStatusAndNotTheCounters) {
    ASSERT_EQ(round_trip(a, nid_b, 5000), Errc::ok);
    const Status status = a.status();
    ASSERT_EQ(status.interfaces.size(), 1U);
    EXPECT_TRUE(status.interfaces[0].up && status.interfaces[0].driver == "shm");
    ASSERT_EQ(status.connections.size(), 1U);
    EXPECT_EQ(status.connections[0].state, ConnectionState::established);
    EXPECT_EQ(status.lcores.size(), 2U);
    EXPECT_GE(status.shards.at(0).counters.send_length, 5000U);

    a.clear_statistics();
    EXPECT_LT(a.status().shards.at(0).counters.send_length, 5000U);
    EXPECT_GE(a.counters().send_length, 5000U);
}

TEST_F(TwoNodes, TelemetryServesEachNodesTables) {
    sockaddr_un address{.sun_family = AF_UNIX};
    (std::string{rte_eal_get_runtime_dir()} + "/dpdk_telemetry.v2")
        .copy(address.sun_path, sizeof address.sun_path - 1);
    const FileDescriptor client{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
    ASSERT_EQ(connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
    const auto answer_has = [&](std::string_view command, std::string_view expected) {
        if (!command.empty()) send(client.get(), command.data(), command.size(), 0);
        std::string answer(16384, '\0');
        answer.resize(std::max<ssize_t>(recv(client.get(), answer.data(), answer.size(), 0), 0));
        EXPECT_NE(answer.find(expected), std::string::npos) << command << ": " << answer;
    };
    answer_has("", "\"pid\":" + std::to_string(getpid()));
    answer_has("/ulnet/nodes", R"(["1@shm","2@shm"])");
    answer_has("/ulnet/nis,node=1", "2@shm");
    answer_has("/ulnet/nis,node=2", "no such node");
    answer_has("/ulnet/conns,nonsense", "the parameters are");
}

TEST(Node, AStartThatIsRefusedSaysWhyAndLeavesNothingOpen) {
    const Node holder = start_node(1);
    const std::size_t descriptors = open_descriptors();
    EXPECT_EQ(code_of(Node::start(settings_for(1))), Errc::address_in_use);
    EXPECT_EQ(code_of(Node::start("1@nonsense")), Errc::invalid_argument);
    EXPECT_EQ(code_of(Node::start("2@shm,driver=absent")), Errc::not_found);
    for (const Launch& launch : {Launch{.shards = 64}, Launch{.nodes = 0}, Launch{.lcores = {99}},
                                 Launch{.lcores = {1}, .polled_by_caller = true}}) {
        EXPECT_EQ(code_of(Node::start(settings_for(2), launch)), Errc::invalid_argument);
    }
    EXPECT_EQ(open_descriptors(), descriptors);
}

TEST(Node, ABlockingCallFromAShardIsRefusedRatherThanHanging) {
    Node node = start_node(1);
    node.call(0, [&](Shard&) { EXPECT_EQ(code_of(node.allocate(8)), Errc::invalid_argument); });
    node.run([&](Shard&) { EXPECT_EQ(code_of(node.ping(shm_nid(1))), Errc::invalid_argument); });
}

TEST(Node, AnExceptionOnAShardStopsTheOthersAndReachesTheCaller) {
    Node node = start_node(1, {.shards = 2});
    EXPECT_THROW(node.call(1, [](Shard&) { throw std::range_error{""}; }), std::range_error);
    const auto loop = [](Shard& shard) {
        if (shard.index() == 1) throw std::range_error{""};
        while (!shard.stopping()) shard.wait();
    };
    EXPECT_THROW(node.run(loop), std::range_error);
}

TEST(Node, ASignalHandlerCanStopItsLoops) {
    Node node = start_node(1, {.shards = 2});
    static Node* stoppable = nullptr;
    stoppable = &node;
    const auto before = std::signal(SIGUSR1, [](int) { stoppable->request_stop(); });
    std::atomic<unsigned> stopped{0};
    const std::jthread signaller{[] {
        std::this_thread::sleep_for(20ms);
        std::raise(SIGUSR1);
    }};
    node.run([&](Shard& shard) {
        while (!shard.stopping()) shard.wait();
        ++stopped;
    });
    std::signal(SIGUSR1, before);
    EXPECT_EQ(stopped, 2U);
}

TEST(Node, ItsMemoryMayOutliveIt) {
    std::vector<std::byte> own(5000);
    std::optional<Node> node = start_node(1);
    const Buffer buffer = must(node->allocate(5000));
    const Region region = must(node->register_memory(own));
    fill(buffer.bytes(), 1);
    node.reset();
    EXPECT_TRUE(is_filled(buffer.bytes(), 1));
}

TEST(Node, AssigningToItStopsTheNodeThatItWas) {
    Node node = start_node(1);
    node = start_node(2);
    EXPECT_EQ(code_of(start_node(1).ping(shm_nid(2), patience)), Errc::ok);
}

}  // namespace
}  // namespace ulnet::node_test
