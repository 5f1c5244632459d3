// An application that starts EAL itself, as an SPDK target does, with lcores 0 to 3.

#include <rte_eal.h>
#include <rte_launch.h>
#include <rte_lcore.h>

#include <atomic>

#include "node/rig.hpp"
#include "runtime/eal/topology.hpp"

namespace ulnet::node_test {
namespace {

/// The application's own work on one of its lcores, until this is destroyed.
class Reactor {
public:
    Reactor(unsigned lcore, std::function<void()> turn) : lcore_{lcore}, turn_{std::move(turn)} {
        EXPECT_EQ(rte_eal_remote_launch(loop, this, lcore), 0);
    }
    Reactor(const Reactor&) = delete;
    ~Reactor() {
        stop_ = true;
        rte_eal_wait_lcore(lcore_);
    }

private:
    static int loop(void* self) {
        auto& reactor = *static_cast<Reactor*>(self);
        for (; !reactor.stop_; sched_yield()) reactor.turn_();
        return 0;
    }

    unsigned lcore_;
    std::function<void()> turn_;
    std::atomic<bool> stop_{false};
};

TEST(Embedding, ShardsRunOnTheLcoresThatWereLentAndGiveThemBack) {
    {
        Node node = start_node(1, {.lcores = {3, 1}}), peer = start_node(2);
        node.run([](Shard& shard) { EXPECT_EQ(rte_lcore_id(), shard.index() == 0 ? 3U : 1U); });
        EXPECT_EQ(rte_eal_get_lcore_state(2), WAIT);
        const Store store{node};
        EXPECT_EQ(round_trip(peer, shm_nid(1), max_payload), Errc::ok);
    }
    for (const unsigned lcore : {1, 2, 3}) EXPECT_EQ(rte_eal_get_lcore_state(lcore), WAIT);
}

TEST(Embedding, NoLcoreIsTakenUnlessItIsLent) {
    const Node node = start_node(1, {.shards = 2});
    for (const unsigned lcore : {1, 2, 3}) EXPECT_EQ(rte_eal_get_lcore_state(lcore), WAIT);
}

TEST(Embedding, AnLcoreThatIsBusyOrIsTheMainOneIsRefused) {
    const Reactor busy{2, [] {}};
    EXPECT_EQ(code_of(Node::start(settings_for(1), {.lcores = {2}})), Errc::exhausted);
    EXPECT_EQ(code_of(Node::start(settings_for(1), {.lcores = {0}})), Errc::invalid_argument);
    EXPECT_EQ(code_of(Node::start(settings_for(1), {.lcores = {1, 1}})), Errc::exhausted);
}

TEST(Embedding, OneThreadCanPollBothEndsAndStillMakeBlockingCalls) {
    Node a = start_node(1, {.polled_by_caller = true});
    Node b = start_node(2, {.polled_by_caller = true});
    const Buffer source = must(a.allocate(max_payload)), sink = must(b.allocate(max_payload));
    fill(source.bytes(), 1);
    Queue sender = a.shard(0).open().value(), receiver = b.shard(0).open().value();
    const Entry entry = receiver.attach({.portal = portal, .buffer = sink.bytes()}).value();

    ASSERT_EQ(sender.put({.target = shm_nid(2), .portal = portal, .payload = source.bytes()}),
              Errc::ok);
    unsigned successes = 0;
    EXPECT_TRUE(eventually([&] {
        for (const Event& event : sender.poll()) successes += event.ok() ? 1 : 0;
        for (const Event& event : receiver.poll()) successes += event.ok() ? 1 : 0;
        return successes == 2;
    }));
    EXPECT_TRUE(is_filled(sink.bytes(), 1));
    EXPECT_EQ(a.status().connections.size(), 1U);
}

TEST(Embedding, EachReactorPollsAShardWhileTheMainLcoreManagesTheNode) {
    Node node = start_node(1, {.shards = 2, .polled_by_caller = true});
    Node first = start_node(2), second = start_node(3);
    const Buffer memory = must(node.allocate(max_payload));
    std::array<Queue, 2> queues;
    std::array<std::atomic<unsigned>, 2> events{};
    for (unsigned shard = 0; shard < queues.size(); ++shard) {
        queues[shard] = node.shard(shard).open().value();
        queues[shard]
            .attach({.portal = portal,
                     .buffer = memory.bytes(),
                     .access = Access::both,
                     .manage_remote = true})
            ->detach();
    }

    const Reactor one{1, [&] { events[0] += queues[0].poll().size(); }};
    const Reactor two{2, [&] { events[1] += queues[1].poll().size(); }};
    EXPECT_EQ(round_trip(first, shm_nid(1), 65537), Errc::ok);
    EXPECT_EQ(round_trip(second, shm_nid(1), 65537), Errc::ok);
    EXPECT_TRUE(eventually([&] { return events[0] == 2 && events[1] == 2; }));
    EXPECT_EQ(node.status().connections.size(), 2U);
    EXPECT_EQ(code_of(node.ping(shm_nid(3), patience)), Errc::ok);
}

}  // namespace
}  // namespace ulnet::node_test

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    std::string lcores =
        "--lcores=(0-3)@(" + ulnet::runtime::to_text(ulnet::runtime::thread_cpus()) + ")";
    std::vector<const char*> options{argv[0],
                                     lcores.c_str(),
                                     "--no-huge",
                                     "--no-pci",
                                     "--no-shconf",
                                     "--no-telemetry",
                                     "--log-level=lib.eal:warning"};
    if (rte_eal_init(static_cast<int>(options.size()), const_cast<char**>(options.data())) < 0)
        return 1;
    const int status = RUN_ALL_TESTS();
    return rte_eal_cleanup() == 0 ? status : 1;
}
