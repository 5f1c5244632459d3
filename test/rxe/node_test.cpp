// Whole nodes on soft-RoCE, through races, restarts and the loss of devices, links and addresses.
// With `--peer SERIAL SPEC TARGET` the program is instead one such node, for a test to kill.

#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <optional>
#include <thread>

#include "conformance/rig.hpp"
#include "rxe/guest.hpp"
#include "rxe/station.hpp"

namespace ulnet::rxe {
namespace {

using namespace std::chrono_literals;
using conformance::must;
using guest::rails;
using Clock = std::chrono::steady_clock;

constexpr auto patience = 60s, longest_life = 200s, short_timeout = 2s;

Nid nid_of(unsigned rail, unsigned host) {
    return must(parse_nid(rails.at(rail).address(host) + "@o2ib" + std::to_string(rail)));
}

/// The kernel and management need the CPU too.
void pause_if_idle(bool busy) {
    if (!busy) std::this_thread::sleep_for(1ms);
}

int be_a_peer(std::uint64_t first_serial, const std::string& spec, Nid target) {
    Station station{{spec}, first_serial};
    station.send_to(target);
    for (const auto end = Clock::now() + longest_life; Clock::now() < end;) {
        pause_if_idle(station.poll());
    }
    return EXIT_FAILURE;
}

class PeerProcess {
public:
    PeerProcess(std::uint64_t first_serial, std::string spec, Nid target) {
        std::array<std::string, 5> words{"/proc/self/exe", "--peer", std::to_string(first_serial),
                                         std::move(spec), to_string(target)};
        std::array<char*, words.size() + 1> arguments{};
        std::ranges::transform(words, arguments.begin(), [](auto& word) { return word.data(); });
        if (::posix_spawn(&id_, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
            throw std::runtime_error{"cannot start a peer"};
        }
    }
    PeerProcess(const PeerProcess&) = delete;
    PeerProcess& operator=(const PeerProcess&) = delete;
    ~PeerProcess() {
        int status = 0;
        ::kill(id_, SIGKILL);
        ::waitpid(id_, &status, 0);
        EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "the peer ended early";
    }

private:
    pid_t id_ = 0;
};

/// After each test, the kernel holds no more than it did before.
struct Nodes : testing::Test {
    void SetUp() override { resources = guest::Resources::now(); }
    void TearDown() override {
        stations.clear();
        user.reset();
        EXPECT_EQ(guest::Resources::now(), resources);
    }

    std::string spec(unsigned rail, unsigned host, const std::string& tunables = "") const {
        return to_string(nid_of(rail, host)) + ",driver=" + driver + tunables;
    }
    Station& start(unsigned host, const std::string& tunables = "") {
        return stations.emplace_back(std::vector{spec(0, host, tunables)});
    }

    void run_until(const char* what, const std::function<bool()>& done) {
        for (const auto deadline = Clock::now() + patience; !done();) {
            if (Clock::now() > deadline)
                throw std::runtime_error{std::string{"waited for "} + what};
            bool busy = false;
            for (Station& station : stations) busy |= &station != frozen && station.poll();
            pause_if_idle(busy);
        }
    }
    void run_for(Clock::duration time) {
        run_until("time", [end = Clock::now() + time] { return Clock::now() > end; });
    }
    /// The traffic goes on meanwhile.
    void run_command(const std::string& command) {
        auto running = guest::start(command);
        run_until(command.c_str(), [&] { return guest::finished(running); });
        running.get();
    }
    void await_acks(const Station& sender, std::size_t more = 100) {
        more += sender.ledger.acked.size();
        try {
            run_until("acknowledgements", [&] { return sender.ledger.acked.size() >= more; });
        } catch (const std::runtime_error&) {
            ADD_FAILURE() << sender.ledger.acked.size()
                          << " PUTs were acknowledged; the last failure: "
                          << name(sender.ledger.last_failure);
            throw;
        }
    }
    void exchange(Station& a, Station& b) {
        a.send_to(b.nid);
        b.send_to(a.nid);
        await_acks(a);
        await_acks(b);
    }

    /// Every PUT ends, and what its sender was told is true.
    void settle(Station& a, Station& b) {
        a.stop();
        b.stop();
        run_until("every PUT to end", [&] { return a.idle() && b.idle(); });
        run_for(50ms);
        for (const auto& [from, to] : {std::pair{&a.ledger, &b.ledger}, {&b.ledger, &a.ledger}}) {
            EXPECT_TRUE(std::ranges::includes(to->arrived, from->acked)) << "a PUT was lost";
            for (const auto serial : from->never_left) EXPECT_FALSE(to->arrived.contains(serial));
        }
    }
    static void expect_no_failure(const Station& station) {
        EXPECT_STREQ(name(station.ledger.last_failure), name(Errc::ok));
    }

    std::string driver = "verbs";
    guest::Resources resources;
    std::optional<guest::Unprivileged> user;
    std::list<Station> stations;
    const Station* frozen = nullptr;
};

TEST_F(Nodes, Case03_CrossedConnectsWithFourASideSettleAndAllCarryTraffic) {
    for (const char* theirs : {",conns_per_peer=4", ",conns_per_peer=1"}) {
        Station &a = start(1, ",conns_per_peer=4"), &b = start(2, theirs);
        exchange(a, b);
        run_until("the count to settle", [&] {
            return a.connections().size() >= 4 && a.connections().size() == b.connections().size();
        });
        await_acks(a, 400);
        settle(a, b);
        for (Station* station : {&a, &b}) {
            expect_no_failure(*station);
            const auto connections = station->connections();
            EXPECT_LE(connections.size(), 8U);
            for (const auto& connection : connections) EXPECT_GE(connection.frames_sent, 10U);
        }
        stations.clear();
    }
}

TEST_F(Nodes, Case07_Depth32Meets8WhicheverSideDials) {
    for (const bool deep_dials : {true, false}) {
        Station &deep = start(1, ",peer_credits=32"), &shallow = start(2, ",extensions=off");
        deep_dials ? deep.send_to(shallow.nid) : shallow.send_to(deep.nid);
        await_acks(deep_dials ? deep : shallow);
        exchange(deep, shallow);
        settle(deep, shallow);
        for (Station* station : {&deep, &shallow}) {
            expect_no_failure(*station);
            EXPECT_EQ(station->connections().at(0).depth, 8U);
            EXPECT_EQ(station->status().records.at(0).depth, 8U);
        }
        stations.clear();
    }
}

TEST_F(Nodes, Case08_AQueuePairTooBigToCreateLowersTheDepthThatIsShown) {
    guest::Shortfall device;
    device.most_receives = 2 * 20 + 2;
    Station &a = start(1, ",peer_credits=64"), &b = start(2, ",peer_credits=64");
    exchange(a, b);
    settle(a, b);
    expect_no_failure(a);
    const unsigned depth = a.connections().at(0).depth;
    EXPECT_TRUE(depth >= 8 && depth <= 20) << depth;
    EXPECT_EQ(b.connections().at(0).depth, depth);
    stations.clear();
}

TEST_F(Nodes, Case06_APeerIsKilledAndRestartedUnderLoadAndItsQueuePairsGo) {
    Station& survivor = start(1, ",conns_per_peer=2");
    survivor.timeout = short_timeout;
    const unsigned qps = guest::Resources::now().qps;
    for (std::uint64_t life = 1; life <= 3; ++life) {
        const PeerProcess peer{life << 32, spec(0, 2), survivor.nid};
        const auto& arrived = survivor.ledger.arrived;
        run_until("the new peer's PUTs",
                  [&] { return arrived.upper_bound((life << 32) + 300) != arrived.end(); });
        survivor.send_to(nid_of(0, 2));
        await_acks(survivor);
    }
    survivor.stop();
    run_until("every PUT to end", [&] { return survivor.idle(); });
    EXPECT_NE(survivor.ledger.last_failure, Errc::ok);
    run_until("the QPs to go", [&] { return guest::Resources::now().qps == qps; });
}

TEST_F(Nodes, QueuePairsReturnToTheirStartAfterManyDisconnectsUnderLoad) {
    Station &a = start(1, ",conns_per_peer=2"), &b = start(2);
    a.timeout = b.timeout = short_timeout;
    const guest::Resources before = guest::Resources::now();
    const auto disconnect = [&] {
        a.while_polling([&] { EXPECT_TRUE(a.node.disconnect(b.nid)); });
    };
    exchange(a, b);
    for (int round = 0; round < 10; ++round) {
        disconnect();
        await_acks(a, 50);
    }
    settle(a, b);
    disconnect();
    run_until("the QPs to go", [&] {
        const guest::Resources now = guest::Resources::now();
        return now.qps == before.qps && now.identifiers == before.identifiers;
    });
}

/// For what depends on how a grant is made.
template <class Fixture>
struct EitherGrant : Fixture, testing::WithParamInterface<const char*> {
    EitherGrant() { this->driver = GetParam(); }
};
const auto both_grants = testing::Values("verbs", "verbs-windows");

using LateWrites = EitherGrant<Nodes>;
INSTANTIATE_TEST_SUITE_P(Grants, LateWrites, both_grants);

TEST_P(LateWrites, Case18_AWriteThatComesAfterTheTimeOutLeavesTheReusedBufferAlone) {
    Station &reader = start(1), &source = start(2);
    const Buffer sink = must(reader.node.allocate(20'000));
    reader.get(source.nid, sink.bytes(), patience);
    run_until("a reply", [&] { return reader.replies.size() == 1; });
    ASSERT_STREQ(name(reader.replies.back().status), name(Errc::ok));
    ASSERT_EQ(std::memcmp(sink.data(), source.content().data(), sink.size()), 0);

    frozen = &source;
    reader.get(source.nid, sink.bytes(), 500ms);
    run_until("the time-out", [&] { return reader.replies.size() == 2; });
    EXPECT_EQ(reader.replies.back().status, Errc::timed_out);
    EXPECT_TRUE(reader.replies.back().maybe_delivered);
    std::memset(sink.data(), 0x5a, sink.size());

    frozen = nullptr;
    exchange(reader, source);
    settle(reader, source);
    EXPECT_EQ(std::ranges::count(sink.bytes(), std::byte{0x5a}), sink.size());
    EXPECT_EQ(reader.replies.size(), 2U);
}

/// These need a process of their own: EAL's thread keeps the privileges that it started with.
using Unprivileged = Nodes;

TEST_F(Unprivileged, Case26_APeerThatComesAtTheMemlockLimitIsRefusedWhileTheFirstCarriesOn) {
    guest::run("ip address replace 192.0.2.3/24 dev eth0");
    user.emplace();
    driver = "verbs-windows";
    const std::string port = ",service=9870";
    Station &server = start(1, port + ",peer_credits=64"), &first = start(2, port);
    Station& later = start(3, port);
    first.send_to(server.nid);
    await_acks(first);
    first.stop();
    run_until("a pause", [&] { return first.idle(); });

    // There is room for the dialler's buffers, which this process pins too, and no more.
    guest::Unprivileged::limit_locked_memory(guest::pinned_bytes() + 100 * 1024);
    std::array<std::byte, 8> sink{};
    testing::internal::CaptureStderr();
    later.get(server.nid, sink, patience);
    run_until("a refusal", [&] { return !later.replies.empty(); });
    const std::string log = testing::internal::GetCapturedStderr();
    for (const char* words : {"limit on locked memory is", "is needed", "ulimit -l"}) {
        EXPECT_NE(log.find(words), std::string::npos) << log;
    }
    EXPECT_EQ(later.replies.back().status, Errc::rejected);
    const std::uint64_t dials = later.status().records.at(0).dials;
    first.send_to(server.nid);
    await_acks(first);
    run_for(1s);
    settle(first, server);
    expect_no_failure(first);
    EXPECT_EQ(later.status().records.at(0).dials, dials) << "it keeps trying";

    guest::Unprivileged::limit_locked_memory(RLIM_INFINITY);
    later.get(server.nid, sink, patience);
    run_until("a reply", [&] { return later.replies.size() == 2; });
    EXPECT_TRUE(later.replies.back().ok());
}

/// Two nodes with traffic both ways over both rails.
struct Rails : Nodes {
    void SetUp() override {
        Nodes::SetUp();
        a = &stations.emplace_back(std::vector{spec(0, 1), spec(1, 1)});
        b = &stations.emplace_back(std::vector{spec(0, 2), spec(1, 2)});
        a->timeout = b->timeout = short_timeout;
        exchange(*a, *b);
        for (const unsigned rail : {0, 1}) await_traffic(rail);
    }

    void TearDown() override {
        Nodes::TearDown();
        for (const auto& rail : rails) rail.restore();
    }

    void await_traffic(unsigned rail) {
        const auto sent = [&] {
            return std::pair{a->sent_from(nid_of(rail, 1)), b->sent_from(nid_of(rail, 2))};
        };
        run_until("traffic on a rail", [&, before = sent()] {
            const auto now = sent();
            return now.first > before.first + 20 && now.second > before.second + 20;
        });
    }

    /// The other rail carries on without failures, and this one returns by itself.
    void lose_and_regain(unsigned rail, const std::string& lose, const std::string& regain) {
        SCOPED_TRACE(lose);
        run_command(lose);
        run_until("the rail to go down", [&] { return !b->is_up(nid_of(rail, 2)); });
        await_traffic(1 - rail);
        await_acks(*a);
        await_acks(*b);
        run_command(regain);
        run_until("the rail to come up", [&] { return b->is_up(nid_of(rail, 2)); });
        await_traffic(rail);
    }

    Station *a = nullptr, *b = nullptr;
};

using Removals = EitherGrant<Rails>;
INSTANTIATE_TEST_SUITE_P(Grants, Removals, both_grants);

TEST_P(Removals, Case22_ADeviceIsRemovedUnderLoadAndReturns) {
    lose_and_regain(0, "rdma link delete rxe0", "rdma link add rxe0 type rxe netdev eth0");
    settle(*a, *b);
}

TEST_F(Rails, Case23_ALinkFlapsUnderLoadAtThePortAndAtTheIpLayer) {
    lose_and_regain(1, "ip link set eth1 carrier off", "ip link set eth1 carrier on");
    lose_and_regain(0, "ip link set eth0 mode dormant state dormant",
                    "ip link set eth0 mode default state up");
    lose_and_regain(1, "ip link set eth1 down", "ip link set eth1 up");
    settle(*a, *b);
}

TEST_F(Rails, Case24_AddressesGoUnderLoadAndReturnOnAnotherPort) {
    lose_and_regain(1, "ip address flush dev eth1",
                    "for n in 1 2; do ip address add 198.51.100.$n/24 dev eth0; done");
    for (const auto& interface : b->status().interfaces) EXPECT_EQ(interface.device, "rxe0");
    settle(*a, *b);
}

}  // namespace
}  // namespace ulnet::rxe

int main(int argc, char** argv) {
    if (argc == 5 && std::string_view{argv[1]} == "--peer") {
        return ulnet::rxe::be_a_peer(std::stoull(argv[2]), argv[3],
                                     ulnet::conformance::must(ulnet::parse_nid(argv[4])));
    }
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
