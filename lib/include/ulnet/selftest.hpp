#pragma once

/// \file
/// Lustre's `lnet_selftest`, from both ends.
///
/// A Console makes a test session on some nodes. Each of them, a kernel or a TestNode, then serves
/// test RPCs, or sends them to others when the console runs a batch. A Client sends test RPCs from
/// this process, and times each one.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <ulnet/node.hpp>

namespace ulnet::selftest {

/// `read` and `write` are `lst`'s brw test, as the client sees it.
enum class Operation : std::uint8_t { ping, read, write };
/// Which words of bulk data the receiver checks: none, the first and the last, or all.
enum class Check : std::uint8_t { none = 1, simple, full };

/// One kind of test RPC. A ping has neither length nor check.
struct Workload {
    Operation operation = Operation::ping;
    std::uint32_t length = 4096;  ///< A multiple of 8, from 8 to `max_payload`.
    Check check = Check::none;
};

/// The most RPCs that a test keeps in flight from one client to one server.
inline constexpr unsigned max_concurrency = 1024;
/// The most servers of one client in one test. A kernel loses the end of a longer list.
inline constexpr unsigned max_span = 341;
inline constexpr std::size_t max_session_name = 31;

/// Refuses what a kernel would refuse, or crash on. Everything here calls it before sending.
ULNET_API Result<> validate(const Workload& workload, unsigned concurrency);

struct TestNodeOptions {
    /// A session ends when its console has been silent this long. 0: never.
    std::chrono::seconds session_timeout{100};
    std::chrono::milliseconds rpc_timeout = std::chrono::seconds{64};
    /// The most RPCs in flight that a session's tests can ask of this node as a client.
    unsigned client_rpcs = 4096;
    /// Registered memory for arriving data, divided among the shards, which get at least 1 MiB
    /// each. Checked transfers wait for room in it. Another 1 MiB holds the data to send.
    std::size_t sink_bytes = 2 * max_payload;
};

/// Does what the `lnet_selftest` module does, as a Service on every shard, on portals 50 to 52.
/// Start and destroy it off the shards. The Node must outlive it, and must not be moved meanwhile.
class ULNET_API TestNode {
public:
    static Result<TestNode> start(Node& node, const TestNodeOptions& options = {});

    TestNode(TestNode&&) noexcept;
    TestNode& operator=(TestNode&&) noexcept;
    ~TestNode();

private:
    struct Parts;
    explicit TestNode(std::unique_ptr<Parts> parts) noexcept;
    std::unique_ptr<Parts> parts_;
};

/// What a node's last answer said of its session.
enum class NodeState : std::uint8_t {
    unknown,  ///< It has none, or has not been asked.
    active,   ///< It is in this console's.
    busy,     ///< It is in another console's.
    down,     ///< It did not answer.
};

ULNET_API const char* name(NodeState state) noexcept;

struct SessionInfo {
    NodeState state = NodeState::unknown;
    Nid console;  ///< This and the rest are set if the node has a session.
    std::string name;
    std::chrono::seconds timeout{0};
};

/// A node's counters, which wrap round.
struct Statistics {
    // Of the session. The errors are those that the node met as a client.
    std::uint32_t running_ms = 0, active_batches = 0, zombie_sessions = 0;
    std::uint32_t brw_errors = 0, ping_errors = 0;
    // Since selftest started there. RPCs include the consoles'; bulk bytes are a server's.
    std::uint32_t rpc_errors = 0, rpcs_sent = 0, rpcs_received = 0;
    std::uint32_t rpcs_dropped = 0, rpcs_expired = 0;
    std::uint64_t bulk_get = 0, bulk_put = 0;
    // Of all the node's LNet traffic. `lst stat` prints the rates of these.
    std::uint32_t errors = 0, send_count = 0, recv_count = 0, route_count = 0, drop_count = 0;
    std::uint64_t send_length = 0, recv_length = 0, route_length = 0, drop_length = 0;
};

/// A number of the caller's choice, for tests that run and stop together.
enum class BatchId : std::uint64_t {};

/// Traffic between other nodes, as `lst add_test` describes it. Name nodes by primary NID.
struct Test {
    BatchId batch{1};
    Workload workload;
    std::vector<Nid> clients, servers;
    unsigned concurrency = 1;
    /// How many RPCs follow each other in each of the `concurrency` places. Negative: no limit.
    std::int32_t loop = -1;
    /// Each `distribute` clients in turn share the next `span` servers.
    unsigned distribute = 1, span = 1;
};

struct ConsoleOptions {
    std::string name = "ulnet";  ///< Shown to other consoles.
    bool force = false;          ///< Take nodes from other consoles' sessions, which ends those.
    std::chrono::milliseconds timeout = std::chrono::seconds{30};  ///< For each answer.
    /// Asked while a call waits. Once it says yes, unanswered requests fail as `cancelled`.
    std::function<bool()> interrupted;
};

/// Owns one test session, as `lst` does, and keeps it alive from a Service on every shard.
///
/// Calls block: make them from one thread at a time, and not a shard's. A call asks all its nodes
/// at once, and a vector of results is in their order. The Node must outlive the console, and must
/// not be moved meanwhile.
class ULNET_API Console {
public:
    static Result<Console> open(Node& node, ConsoleOptions options = {});

    Console(Console&&) noexcept;
    Console& operator=(Console&&) noexcept;
    /// Ends the session.
    ~Console();

    /// Brings nodes into the session. One in another's fails as `already_exists`, unless forced.
    std::vector<Result<>> add_nodes(std::span<const Nid> nodes);
    /// Readies nodes of the session to serve a Client.
    std::vector<Result<>> add_servers(std::span<const Nid> nodes, const Workload& workload,
                                      unsigned concurrency);
    /// Its clients and servers must be in the session.
    Result<> add_test(const Test& test);

    Result<> run(BatchId batch);
    /// Returns at once. With `abort`, RPCs in flight are given up too.
    Result<> stop(BatchId batch, bool abort = false);
    /// How many of the batch's tests are still running, summed over its clients.
    Result<unsigned> query(BatchId batch);

    std::vector<Result<Statistics>> statistics(std::span<const Nid> nodes);
    /// Asks any nodes whose session they are in, as `lst ping` does.
    std::vector<Result<SessionInfo>> inspect(std::span<const Nid> nodes);
    NodeState state(Nid node) const;

    /// Takes every node out of the session, which stops its tests. It cannot be interrupted, and
    /// waits at most three seconds for answers. A node that misses it times the session out.
    Result<> end_session();

private:
    struct Parts;
    explicit Console(std::unique_ptr<Parts> parts) noexcept;
    std::unique_ptr<Parts> parts_;
};

struct ClientOptions {
    Workload workload;
    /// All must belong to the client's shard (`Node::place`), and have been through
    /// `Console::add_servers`.
    std::vector<Nid> servers;
    unsigned concurrency = 1;  ///< For each server.
    std::chrono::milliseconds timeout = std::chrono::seconds{64};
    /// The most registered memory for checked reads, which wait for room in it.
    std::size_t sink_bytes = 2 * max_payload;
};

/// The end of one test RPC.
struct Completion {
    std::uint32_t server;  ///< An index of `ClientOptions::servers`.
    Errc status;
    bool corrupt;  ///< The reason for the failure is that the receiver's check failed.
    Tick latency;  ///< From the request to the arrival of both reply and data.
};

/// Sends test RPCs from one shard, for a Service or a loop that runs there. Create and destroy it
/// off the shard. Its other calls belong to the shard's thread, and neither block nor allocate.
class ULNET_API Client {
public:
    static Result<Client> create(Node& node, const ClientOptions& options);

    Client(Client&&) noexcept;
    Client& operator=(Client&&) noexcept;
    ~Client();

    [[nodiscard]] Errc open(Shard& shard) noexcept;
    /// Queues one RPC. Returns false if `concurrency` are in flight to that server.
    bool start(std::uint32_t server) noexcept;
    /// The RPCs that have ended since the last call, valid until the next. Call it in every pass.
    std::span<const Completion> collect() noexcept;
    /// Sends what is queued. Call it after `collect` and `start`. Returns whether it had work.
    bool submit() noexcept;
    unsigned in_flight() const noexcept;
    /// Ends every RPC early. Each still has its completion.
    void cancel() noexcept;
    /// Must come before destruction. As `Queue::close`, it waits unless nothing is in flight.
    void close() noexcept;

private:
    struct Parts;
    explicit Client(std::unique_ptr<Parts> parts) noexcept;
    std::unique_ptr<Parts> parts_;
};

}  // namespace ulnet::selftest
