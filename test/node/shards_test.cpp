#include <algorithm>
#include <random>
#include <set>
#include <thread>

#include "node/rig.hpp"

namespace ulnet::node_test {
namespace {

/// A node of three shards, and a peer on each.
struct Shards : testing::Test {
    static constexpr unsigned count = 3;
    static Nid peer_of(unsigned shard) { return shm_nid(10 + shard); }

    Shards() {
        for (unsigned shard = 0; shard < count; ++shard) {
            stores.emplace_back(peers.emplace_back(start_node(peer_of(shard).address())));
            EXPECT_EQ(must(hub.place(peer_of(shard), shard)), shard);
        }
    }

    Node hub = start_node(1, {.shards = count});
    std::deque<Node> peers;
    std::deque<Store> stores;
};

TEST_F(Shards, EachRunsOnAThreadOfItsOwn) {
    std::array<std::thread::id, count> threads;
    hub.run([&](Shard& shard) { threads.at(shard.index()) = std::this_thread::get_id(); });
    EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), count);
    for (unsigned index = 0; index < count; ++index) {
        hub.call(index, [&](Shard&) { EXPECT_EQ(std::this_thread::get_id(), threads[index]); });
    }
}

TEST_F(Shards, APeerStaysWhereItWasPlacedAndEveryShardCanLocateIt) {
    EXPECT_EQ(must(hub.place(peer_of(2), 0)), 2U);
    EXPECT_EQ(code_of(hub.place(shm_nid(50), count)), Errc::invalid_argument);
    hub.run([](Shard& shard) {
        const auto deadline = Clock::now() + patience;
        while (!shard.locate(peer_of(2)) && Clock::now() < deadline) shard.wait(1ms);
        EXPECT_EQ(shard.locate(peer_of(2)), 2U);
    });
}

TEST_F(Shards, APeersRequestsReachOnlyTheShardThatOwnsIt) {
    Store store{hub};
    for (unsigned shard = 0; shard < count; ++shard) {
        ASSERT_EQ(round_trip(peers[shard], shm_nid(1)), Errc::ok);
        EXPECT_EQ(store.ports[shard].next().peer, peer_of(shard));
        EXPECT_EQ(store.ports[shard].next().peer, peer_of(shard));
    }
    for (Port& port : store.ports) EXPECT_FALSE(port.has_event());
}

TEST_F(Shards, PeersThatDialAreSpreadOverThem) {
    Node server = start_node(2, {.shards = count});
    for (Node& peer : peers) must(peer.ping(shm_nid(2), patience));
    std::set<unsigned> used;
    for (const auto& connection : server.status().connections) used.insert(connection.shard);
    EXPECT_EQ(used.size(), count);
}

TEST_F(Shards, EachCanSendEverySizeToThePeersOfAll) {
    for (unsigned from = 0; from < count; ++from) {
        for (unsigned to = 0; to < count; ++to) {
            for (const std::size_t size : {1, 3976, 3977, 65537, 1 << 20}) {
                ASSERT_EQ(round_trip(hub, peer_of(to), size, from), Errc::ok);
            }
        }
        EXPECT_GT(hub.shard(from).counters().forwarded, 0U);
    }
}

TEST_F(Shards, AFailureComesBackToTheShardThatAsked) {
    must(hub.place(shm_nid(50), 2));
    EXPECT_EQ(round_trip(hub, shm_nid(50), 100, 0), Errc::no_listener);
}

TEST_F(Shards, AFloodAcrossThemArrivesExactlyOnceWhileAnOperatorWatches) {
    constexpr std::uint64_t each = 3000;
    const std::jthread watcher{[&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) {
            EXPECT_EQ(hub.status().shards.size(), count);
            hub.clear_statistics();
            must(hub.allocate(1000 + hub.counters().passes % 1000));
        }
    }};
    hub.run([&](Shard& shard) {
        Queue queue = shard.open().value();
        std::vector<unsigned> events(each);
        const auto deadline = Clock::now() + patience;
        for (std::uint64_t posted = 0, ended = 0; ended < each && Clock::now() < deadline;) {
            while (posted < each && queue.put({.target = peer_of(posted % count),
                                               .portal = portal,
                                               .ack = posted % 2 == 0,
                                               .header_data = shard.index() * each + posted,
                                               .user = posted}) == Errc::ok) {
                ++posted;
            }
            for (const Event& event : queue.wait()) {
                events.at(event.user) += event.ok() ? 1 : 0;
                ++ended;
            }
        }
        EXPECT_EQ(std::count(events.begin(), events.end(), 1U), each);
    });
    std::set<std::uint64_t> arrived;
    for (Store& store : stores) {
        for (unsigned i = 0; i < each; ++i) arrived.insert(store.ports[0].next().header_data);
        EXPECT_FALSE(store.ports[0].has_event());
    }
    EXPECT_EQ(arrived.size(), count * each);
}

TEST_F(Shards, ClosingAQueueEndsItsOperationsOnOtherShards) {
    hub.run([&](Shard& shard) {
        std::array<std::byte, 8> sink{};
        Queue queue = shard.open().value();
        // No entry takes it, so nothing but the close can end it soon.
        const Get get{.target = peer_of((shard.index() + 1) % count), .portal = 9, .sink = sink};
        ASSERT_EQ(queue.get(get), Errc::ok);
        queue.wait(5ms);
    });
    EXPECT_TRUE(eventually([&] {
        const auto paths = hub.status().paths;
        return std::all_of(paths.begin(), paths.end(), [](const PathStatus& path) {
            return path.backlog == 0 && path.awaiting_response == 0;
        });
    }));
    EXPECT_EQ(hub.counters().timeouts, 0U);
}

TEST(IdleSleep, AQuietShardSleepsUnlessItIsToldToPoll) {
    Node node = start_node(1);
    ASSERT_TRUE(eventually([&] { return node.counters().sleeps >= 2; }));

    must(node.set_global({.idle = Idle::poll}));
    const Counters before = node.counters();
    ASSERT_TRUE(eventually([&] { return node.counters().passes > before.passes + 100'000; }));
    EXPECT_LE(node.counters().sleeps, before.sleeps + 1);
}

// A shard that missed its wake-up would still find the work when its sleep of 100 ms ran out. So
// a loss shows as a round trip that long, which a loaded machine causes now and then too.
TEST(IdleSleep, WorkThatComesAsAShardFallsAsleepWakesIt) {
    constexpr unsigned trips = 600;
    Node a = start_node(1, {.shards = 2}), b = start_node(2);
    const Store store{b};
    must(a.place(shm_nid(2), 1));
    Port port{a, 0};
    std::minstd_rand random;
    unsigned slept_through = 0;
    for (unsigned trip = 0; trip < trips; ++trip) {
        // It spans two quiet spells, since the last work of a trip can come late.
        std::this_thread::sleep_for(std::chrono::microseconds{700 + random() % 1900});
        const auto start = Clock::now();
        port.put({.target = shm_nid(2), .portal = portal, .ack = true, .user = trip});
        const Event event = port.next();
        ASSERT_TRUE(event.ok() && event.user == trip);
        slept_through += Clock::now() - start > 90ms ? 1 : 0;
    }
    RecordProperty("slept_through", static_cast<int>(slept_through));
    EXPECT_GT(b.counters().sleeps, trips / 20);
    EXPECT_LT(slept_through, trips / 20);
}

TEST(IdleSleep, ADeadlineEndsASleep) {
    Node a = start_node(1);
    const Node b = start_node(2);
    Port port{a};
    port.put({.target = shm_nid(2), .portal = portal, .ack = true, .timeout_ms = 250});
    EXPECT_EQ(port.next().status, Errc::timed_out);
    EXPECT_GT(a.counters().sleeps, 0U);
}

}  // namespace
}  // namespace ulnet::node_test
