#pragma once

/// \file
/// A picture of a running node, for operators. Its parts are taken at slightly different times.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <ulnet/counters.hpp>
#include <ulnet/message.hpp>
#include <ulnet/settings.hpp>

namespace ulnet {

struct InterfaceStatus {
    InterfaceId id;
    Nid nid;
    bool up = false;
    std::string driver;
    std::string device;
    int numa_node = -1;
    std::uint64_t bits_per_second = 0;  ///< 0: unknown.
    unsigned mtu = 0;
    std::string gid;
    /// The device's own counters, such as retransmits, under its own names.
    std::vector<std::pair<std::string, std::uint64_t>> device_counters;
};

/// Why the first message waiting on a path has not gone.
enum class Waiting : std::uint8_t {
    nothing,
    connection,
    credit,
    reserved_credit,
    send_slot,
    resource
};

/// What a shard knows of one local interface talking to one remote NID.
struct PathStatus {
    Nid local, remote;
    Nid primary;  ///< Paths with the same primary NID lead to one peer.
    unsigned shard = 0;
    unsigned health = 0;  ///< 0 to 1000.
    bool discovered = false;
    bool multi_rail = false;
    unsigned connections = 0;
    unsigned backlog = 0;  ///< Messages that no connection has taken yet.
    Waiting waiting = Waiting::nothing;
    bool delayed = false;                  ///< On the shard's delay list.
    unsigned awaiting_response = 0;        ///< Sent, and waiting for an ACK or a REPLY.
    std::uint64_t sent = 0, received = 0;  ///< LNet messages.
};

/// What management remembers of the same pair, also while it has no connection.
struct RecordStatus {
    Nid local, remote;
    std::uint64_t incarnation = 0;
    unsigned depth = 0, max_fragments = 0;   ///< What the next connection will ask for.
    unsigned connections = 0, attempts = 0;  ///< Established, and on their way.
    std::uint64_t dials = 0, races_won = 0, races_lost = 0, reconnects = 0;
    Errc last_error = Errc::ok;
};

enum class ConnectionState : std::uint8_t { connecting, established, closing, draining };

struct ConnectionStatus {
    std::uint64_t id = 0;
    Nid local, remote;
    unsigned shard = 0;
    ConnectionState state = ConnectionState::connecting;
    bool dialled = false;  ///< Opened by this node.
    bool packed = false;   ///< The extensions are agreed.
    unsigned version = 0, depth = 0, max_fragments = 0;
    unsigned credits = 0, reserved_credits = 0, owed_credits = 0;
    unsigned sends_in_flight = 0;
    unsigned answers_waiting = 0;  ///< Rendezvous answers that lack a send slot.
    unsigned sinks_waiting = 0;    ///< Transfers that lack a memory window.
    unsigned rendezvous = 0;       ///< Transfers that wait for the peer.
    unsigned frames_held = 0;      ///< Received, and waiting for room in a queue or a pool.
    std::uint64_t frames_sent = 0, frames_received = 0;
};

struct RouteStatus {
    RouteSettings route;
    bool up = false;
};

struct PoolStatus {
    const char* name = "";
    unsigned in_use = 0, capacity = 0;
};

struct ShardStatus {
    unsigned index = 0;
    Counters counters;
    std::vector<PoolStatus> pools;
    unsigned ready = 0, delayed = 0;  ///< Paths on each list.
    unsigned lazy_messages = 0;
};

/// The lcore of a thread that EAL does not know, such as one that polls a shard itself.
inline constexpr unsigned no_lcore = ~0U;

struct LcoreStatus {
    unsigned lcore = 0;
    int shard = -1;  ///< -1: management.
    std::string cpus;
    int numa_node = -1;
    double busy_share = 0;  ///< 0 to 1, since the statistics were last cleared.
};

struct Status {
    std::vector<InterfaceStatus> interfaces;
    std::vector<PathStatus> paths;
    std::vector<RecordStatus> records;
    std::vector<PeerSettings> configured_peers;  ///< They have no paths until they are used.
    std::vector<ConnectionStatus> connections;
    std::vector<RouteStatus> routes;
    std::vector<ShardStatus> shards;
    std::vector<LcoreStatus> lcores;
};

ULNET_API const char* name(Waiting waiting) noexcept;
ULNET_API const char* name(ConnectionState state) noexcept;

}  // namespace ulnet
