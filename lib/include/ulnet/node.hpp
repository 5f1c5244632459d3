#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ulnet/fault.hpp>
#include <ulnet/memory.hpp>
#include <ulnet/ping.hpp>
#include <ulnet/settings.hpp>
#include <ulnet/shard.hpp>
#include <ulnet/status.hpp>

namespace ulnet {

/// Where a node's threads run.
struct Launch {
    /// EAL's options, without a program name. Used by the first node of a process, unless the
    /// application has started EAL itself. The first lcore is management's and the rest are shards.
    std::vector<std::string> eal;
    /// How many shards. 0: one for each worker lcore that `eal` names, or else one.
    unsigned shards = 0;
    /// How many nodes of this size the process will start, so that EAL gets lcores and memory.
    unsigned nodes = 1;
    /// For an application that has started EAL: idle worker lcores to take, one for each shard.
    std::vector<unsigned> lcores;
    /// No thread runs the shards: the application polls each `Node::shard` from its own loop.
    /// A thread that polls several must not close a queue whose operations another has.
    bool polled_by_caller = false;
};

/// An LNet node: its interfaces, its management and its shards.
///
/// Calls may block and are safe from any thread but a shard's, except where stated.
class ULNET_API Node {
public:
    /// Returns once every interface listens.
    static Result<Node> start(const Settings& settings, const Launch& launch = {});
    /// The same, for one interface given as text, such as `1@shm` or `ib0@o2ib,peer_credits=32`.
    static Result<Node> start(std::string_view interface, const Launch& launch = {});

    Node(Node&&) noexcept;
    Node& operator=(Node&&) noexcept;
    /// Closes every connection, in bounded time and without the peers' help. Close queues first.
    ~Node();

    // Running code on shards.

    unsigned shard_count() const noexcept;
    /// Safe from any thread, but see Shard for what may be done with it there.
    Shard& shard(unsigned index) noexcept;
    /// Runs `loop` on every shard's thread and waits for all to return. It must keep polling.
    /// Before and after, the shards poll by themselves.
    void run(const std::function<void(Shard&)>& loop);
    /// Runs `task` inside one pass of a shard, as a Service would be, and waits for it.
    void call(unsigned shard, const std::function<void(Shard&)>& task);
    /// Makes `Shard::stopping` true. Safe from any thread and from a signal handler.
    void request_stop() noexcept;
    /// The shard that owns `peer`. A new peer goes to `preferred`, or else to the least loaded.
    Result<unsigned> place(Nid peer, std::optional<unsigned> preferred = {});

    // Memory.

    /// Zeroed, and aligned to a cache line; to a page if it is at least that long.
    Result<Buffer> allocate(std::size_t bytes);
    /// The bytes must not overlap those of another Region or a Buffer.
    Result<Region> register_memory(std::span<std::byte> bytes);

    // Configuration.

    /// The primary first.
    std::vector<Nid> nids() const;
    /// As they are now, with all changes made since the start.
    Settings settings() const;
    Result<Nid> add_interface(const InterfaceSettings& interface);
    Result<> remove_interface(Nid nid);
    /// For connections made from now on. `service`, `driver` and `domain` cannot change.
    Result<> set_tunables(Nid nid, const Tunables& tunables);
    Result<> set_global(const GlobalSettings& global);
    Result<> add_route(const RouteSettings& route);
    Result<> remove_route(Net net, Nid gateway);
    /// Each peer replaces any configured with the same primary NID. All are added, or none.
    Result<> add_peers(std::span<const PeerSettings> peers);
    Result<> remove_peer(Nid primary);

    // Peers.

    Result<PingReply> ping(Nid peer, std::chrono::milliseconds timeout = std::chrono::seconds{5});
    /// Pings, learns the peer's NIDs from the answer, and pushes this node's.
    Result<PingReply> discover(Nid peer,
                               std::chrono::milliseconds timeout = std::chrono::seconds{5});
    /// Closes the connections to this NID. The next message opens new ones.
    Result<> disconnect(Nid peer);

    // Watching.

    /// Shards fill this in a few rows at each pass, so it never holds one up.
    Status status() const;
    /// The sum over all shards since the start. Safe from any thread.
    Counters counters() const noexcept;
    /// Makes the counters in `status` start again from zero.
    void clear_statistics();
    /// Logs the messages and connection events of `peer`, or of all with `any_nid`.
    Result<> trace(Nid peer, bool on);
    Result<> inject(const Fault& fault);
    void clear_faults();

private:
    struct Parts;
    explicit Node(std::unique_ptr<Parts> parts) noexcept;
    std::unique_ptr<Parts> parts_;
};

/// Such as "0.1.0".
ULNET_API const char* version() noexcept;

}  // namespace ulnet
