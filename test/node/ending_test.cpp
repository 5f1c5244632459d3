// What happens to a node when its process forks, and when it stops.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include <rte_eal.h>

#include "node/rig.hpp"

namespace ulnet::node_test {
namespace {

/// The child's exit status is what `body` returns.
int in_child(const std::function<int()>& body) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        alarm(patience.count());
        const int status = body();
#ifdef __SANITIZE_ADDRESS__
        _exit(status);  // What the parent's other threads hold would be reported as leaked.
#else
        std::exit(status);
#endif
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

/// Two nodes with verified traffic between them, from `memory`, for as long as this exists.
class Load {
public:
    explicit Load(std::span<std::byte> own_memory = {}) {
        region = must(own_memory.empty() ? a->allocate(200'000) : a->register_memory(own_memory));
        thread_ = std::jthread{[this](const std::stop_token& stop) {
            Port port{*a};
            for (; !stop.stop_requested(); ++trips_) {
                const auto bytes = region.bytes().first(trips_ % 2 == 0 ? 200'000 : 100);
                EXPECT_EQ(round_trip(port, shm_nid(2), bytes), Errc::ok);
            }
        }};
        expect_progress();
    }

    void expect_progress() const {
        const unsigned before = trips_;
        EXPECT_TRUE(eventually([&] { return trips_ > before + 4; }));
        EXPECT_EQ(a->counters().connections_closed + b->counters().connections_closed, 0U);
    }

    std::optional<Node> a = start_node(1), b = start_node(2);
    Store store{*b};
    Region region;

private:
    std::atomic<unsigned> trips_{0};
    std::jthread thread_;
};

void fork_children_that_tear_down(Load& load) {
    for (int round = 0; round < 5; ++round) {
        EXPECT_EQ(in_child([&] {
                      load.region = {};
                      load.a.reset();
                      load.b.reset();
                      return 0;
                  }),
                  0);
        load.expect_progress();
    }
    EXPECT_TRUE(
        std::filesystem::exists(std::string{rte_eal_get_runtime_dir()} + "/dpdk_telemetry.v2"));
}

TEST(Fork, Case27_AChildThatDestroysTheNodeAndExitsLeavesTheParentsTrafficAlone) {
    Load load;
    fork_children_that_tear_down(load);
}

TEST(Fork, Case27_TheParentKeepsItsRegisteredPagesOrdinaryOrHuge) {
    constexpr std::size_t huge = 2 << 20;
    for (const int advice : {MADV_NOHUGEPAGE, MADV_HUGEPAGE}) {
        const std::unique_ptr<void, void (*)(void*)> pages{std::aligned_alloc(huge, huge),
                                                           std::free};
        madvise(pages.get(), huge, advice);
        Load load{{static_cast<std::byte*>(pages.get()), huge}};
        fork_children_that_tear_down(load);
    }
}

TEST(Fork, Case27_UseFromTheChildIsRefused) {
    const Load load;
    Node node = start_node(3, {.polled_by_caller = true});
    Queue queue = node.shard(0).open().value();
    Entry entry = queue.attach({.portal = portal}).value();
    const std::vector<std::function<Errc()>> uses{
        [&] { return code_of(node.allocate(8)); },
        [&] { return code_of(node.ping(shm_nid(2))); },
        [&] { return code_of(node.add_interface(interface_for(shm_nid(4)))); },
        [&] { return code_of(Node::start(settings_for(4))); },
        [&] { return queue.put({.target = shm_nid(2), .portal = portal}); },
        [&] { return queue.get({.target = shm_nid(2), .portal = portal}); },
        [&] { return queue.attach({.portal = portal}).error(); },
        [&] {
            node.shard(0).poll();
            entry.unlink();
            queue.close();
            return node.shard(0).open().error();
        },
    };
    for (const auto& use : uses) {
        EXPECT_EQ(in_child([&] { return use() == Errc::forked ? 0 : 1; }), 0) << &use - uses.data();
    }
    load.expect_progress();
    queue.poll();
    EXPECT_EQ(code_of(node.ping(shm_nid(2), patience)), Errc::ok);
}

/// A program that this process has started, and that outlasts the test unless it is ended.
class Lingerer {
public:
    Lingerer() : pid_{fork()} {
        if (pid_ == 0) _exit(execlp("sleep", "sleep", "120", nullptr));
        EXPECT_TRUE(eventually([&] { return is_asleep(); }));
    }
    Lingerer(const Lingerer&) = delete;
    ~Lingerer() {
        kill(pid_, SIGKILL);
        waitpid(pid_, nullptr, 0);
    }

    /// Its descriptors that are not ordinary files, pipes or terminals.
    std::set<std::string> handles() const {
        std::set<std::string> found;
        std::error_code closed;
        for (const auto& fd : std::filesystem::directory_iterator{proc() + "/fd"}) {
            const std::string target = std::filesystem::read_symlink(fd, closed);
            const bool is_standard = std::stoi(fd.path().filename()) <= STDERR_FILENO;
            for (const char* kind : {"socket:", "anon_inode:", "/memfd:"}) {
                if (target.starts_with(kind) && !is_standard) found.insert(target);
            }
        }
        return found;
    }

private:
    std::string proc() const { return "/proc/" + std::to_string(pid_); }
    bool is_asleep() const {
        std::string pid, name, state;
        std::ifstream{proc() + "/stat"} >> pid >> name >> state;
        return name == "(sleep)" && state == "S";
    }

    pid_t pid_;
};

TEST(Fork, Case27_AChildKeepsNoDescriptorAcrossExec) {
    std::optional<Load> load{std::in_place};
    const Lingerer child;
    EXPECT_EQ(child.handles(), std::set<std::string>{});
    load->expect_progress();
    load.reset();
    EXPECT_EQ(code_of(Node::start(settings_for(1))), Errc::ok);
}

TEST(Stop, Case28_ItEndsInBoundedTimeWithoutThePeersHelp) {
    Node holds_connects = start_node(2), healthy = start_node(4);
    must(holds_connects.inject({.kind = Fault::Kind::delay_connects, .delay = 10min}));
    const Store store{healthy};
    Node frozen = start_node(3, {.polled_by_caller = true});
    const Buffer theirs = must(frozen.allocate(max_payload));
    Queue their_queue = frozen.shard(0).open().value();
    const Entry their_entry = their_queue
                                  .attach({.portal = portal,
                                           .buffer = theirs.bytes(),
                                           .access = Access::both,
                                           .manage_remote = true})
                                  .value();
    const std::size_t descriptors = open_descriptors();

    std::optional<Node> node = start_node(1, {.shards = 2});
    std::optional<Buffer> ours = must(node->allocate(2 * max_payload));
    their_queue.poll();
    must(frozen.ping(shm_nid(1), patience));
    ASSERT_EQ(round_trip(*node, shm_nid(4)), Errc::ok);

    // From here on nothing polls `frozen`, so these stay half done.
    const auto start = Clock::now();
    node->run([&](Shard& shard) {
        Queue queue = shard.open().value();
        for (const Nid target : {shm_nid(2), shm_nid(3)}) {
            const auto source = ours->bytes().first(max_payload);
            const auto sink = ours->bytes().last(max_payload);
            EXPECT_EQ(queue.put({.target = target, .portal = portal, .payload = source}), Errc::ok);
            EXPECT_EQ(queue.get({.target = target, .portal = portal, .sink = sink}), Errc::ok);
        }
        for (const Tick end = shard.now() + 100ms; shard.now() < end;) {
            EXPECT_TRUE(queue.wait(10ms).empty());
        }
    });
    node.reset();
    // The operations' own deadline is 150 s, and the connections' 50 s.
    EXPECT_LT(Clock::now() - start, 30s);

    fill(ours->bytes(), 1);
    // Closing its interface lets go of the request that it still holds.
    holds_connects.clear_faults();
    must(holds_connects.remove_interface(shm_nid(2)));
    must(holds_connects.add_interface(interface_for(shm_nid(2))));
    EXPECT_TRUE(eventually([&] {
        for (const Event& event : their_queue.wait(1ms)) {
            EXPECT_FALSE(event.ok() && event.type == EventType::put) << "an abandoned PUT arrived";
        }
        return frozen.status().connections.empty();
    }));
    EXPECT_TRUE(is_filled(ours->bytes(), 1));
    ours.reset();
    eventually([&] { return their_queue.poll().empty() && open_descriptors() == descriptors; });
    EXPECT_EQ(open_descriptors(), descriptors);
    EXPECT_EQ(round_trip(holds_connects, shm_nid(4)), Errc::ok);
}

TEST(Stop, Case28_APeersTransfersEndWhenTheNodeStopsUnderThem) {
    Node client = start_node(2);
    const Buffer buffer = must(client.allocate(max_payload));
    Port port{client};
    std::optional<Node> server = start_node(1);
    server->call(0, [](Shard& shard) { EXPECT_EQ(shard.set_lazy(portal, true), Errc::ok); });
    must(client.ping(shm_nid(1), patience));

    const std::uint64_t received = server->counters().frames_received;
    port.put({.target = shm_nid(1),
              .portal = portal,
              .ack = true,
              .timeout_ms = 3000,
              .payload = buffer.bytes()});
    ASSERT_TRUE(eventually([&] { return server->counters().frames_received > received; }));
    server.reset();
    const Event event = port.next();
    EXPECT_TRUE(!event.ok() && event.last);
}

TEST(Stop, Case28_StartingAndStoppingManyTimesLeavesNothingBehind) {
    Node peer = start_node(2);
    const Store store{peer};
    const auto threads = [] {
        return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {});
    };
    const auto descriptors_before = open_descriptors();
    const auto threads_before = threads();
    for (int round = 0; round < 20; ++round) {
        Node node = start_node(1, {.shards = 2});
        ASSERT_EQ(round_trip(node, shm_nid(2), 50'000), Errc::ok);
    }
    EXPECT_TRUE(eventually([&] { return open_descriptors() <= descriptors_before; }));
    EXPECT_TRUE(eventually([&] { return threads() <= threads_before; }));
}

}  // namespace
}  // namespace ulnet::node_test
