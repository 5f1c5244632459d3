#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>

namespace ulnet {

/// One interface's tunables, under ko2iblnd's names. Times are in seconds.
struct Tunables {
    unsigned peer_credits = 8;      ///< Queue depth asked for, and the most accepted: 8 to 255.
    unsigned peer_credits_hiw = 0;  ///< Credits owed that force a NOOP. 0: half of the depth.
    unsigned concurrent_sends = 0;  ///< Uncompleted sends on a connection. 0: its depth.
    unsigned credits = 256;         ///< The interface's weight when Multi-Rail compares loads.
    unsigned conns_per_peer = 1;
    unsigned timeout = 50;           ///< A connection whose work takes longer than this is closed.
    unsigned keepalive = 100;        ///< 0: off.
    unsigned max_retransmits = 128;  ///< Tries for a shared resource before waiting to be woken.
    unsigned service = 987;          ///< The port to listen on and to dial.
    unsigned retry_count = 5;
    unsigned rnr_retry_count = 6;
    unsigned ib_mtu = 0;              ///< 0: the path's.
    int tos = -1;                     ///< -1: unset.
    bool use_privileged_port = true;  ///< Dial from a port below 1024 where that is allowed.
    bool require_privileged_port = false;
    bool extensions = true;  ///< Off: behave on the wire exactly as a kernel does.
    std::string driver;      ///< Empty: chosen from the net and the device.
    std::string domain;      ///< shm only: nodes meet only those of the same domain.

    friend bool operator==(const Tunables&, const Tunables&) = default;
};

/// A local interface (NI). The name, if there is one, decides the address.
struct InterfaceSettings {
    Net net;
    std::string name;  ///< Such as `ib0`.
    std::optional<std::uint32_t> address;
    Tunables tunables;

    friend bool operator==(const InterfaceSettings&, const InterfaceSettings&) = default;
};

struct RouteSettings {
    Net net;
    Nid gateway;
    int hops = -1;          ///< -1: unset.
    unsigned priority = 0;  ///< Lower wins.

    friend bool operator==(const RouteSettings&, const RouteSettings&) = default;
};

/// NIDs known to be one node. The first is its primary NID.
struct PeerSettings {
    std::vector<Nid> nids;
    bool multi_rail = true;  ///< Off: only the NID that a message names is used.

    friend bool operator==(const PeerSettings&, const PeerSettings&) = default;
};

/// What a shard does when it has had nothing to do for a short while.
enum class Idle : std::uint8_t { sleep, poll };

/// Node-wide tunables, under lnetctl's names. Times are in seconds.
struct GlobalSettings {
    bool discovery = true;
    unsigned transaction_timeout = 150;  ///< The deadline of an operation that names none.
    unsigned retry_count = 2;            ///< Other paths tried for a message that never left.
    unsigned health_sensitivity = 100;   ///< 0: failures do not affect selection.
    unsigned recovery_interval = 1;
    unsigned max_recovery_ping_interval = 900;
    unsigned numa_range = 0;
    bool drop_asym_route = false;
    bool avoid_asym_router_failure = true;
    unsigned alive_router_check_interval = 60;
    unsigned router_ping_timeout = 50;
    Idle idle = Idle::sleep;

    friend bool operator==(const GlobalSettings&, const GlobalSettings&) = default;
};

/// Sizes fixed when a node starts. All but the last two are for each shard.
struct Limits {
    unsigned operations = 16384;  ///< Own operations under way; as many again for peers' requests.
    unsigned entries = 131072;    ///< Match entries.
    unsigned queues = 64;
    unsigned lazy_blocks = 2048;  ///< 4 KiB blocks for messages that wait on lazy portals.
    unsigned peers = 16384;       ///< Peer records. Past this, idle ones are forgotten.
    std::size_t heap_bytes = std::size_t{4} << 30;  ///< Address space for `Node::allocate`.

    friend bool operator==(const Limits&, const Limits&) = default;
};

inline constexpr std::size_t max_interfaces = 16;
inline constexpr std::size_t max_peer_nids = 32;
inline constexpr std::size_t max_routes = 1024;

struct Settings {
    std::vector<InterfaceSettings> interfaces;
    std::vector<RouteSettings> routes;
    std::vector<PeerSettings> peers;
    GlobalSettings global;
    Limits limits;

    friend bool operator==(const Settings&, const Settings&) = default;
};

/// Reads a NID or `interface@net`, then device arguments: `ib0@o2ib,peer_credits=32`.
ULNET_API Result<InterfaceSettings> parse_interface(std::string_view spec,
                                                    const Tunables& defaults = {});

/// Checks every value's range. `Node` does this to all that it is given.
ULNET_API Result<> validate(const InterfaceSettings& interface);
ULNET_API Result<> validate(const GlobalSettings& global);
ULNET_API Result<> validate(const Limits& limits);
ULNET_API Result<> validate(const RouteSettings& route);
ULNET_API Result<> validate(const PeerSettings& peer);
/// Also the counts, and that no interface, route or peer's NID appears twice.
ULNET_API Result<> validate(const Settings& settings);

/// The NID or `interface@net`, without device arguments.
ULNET_API std::string to_string(const InterfaceSettings& interface);

/// Describes one field of Tunables, GlobalSettings or Limits, for help and completion.
struct TunableInfo {
    std::string name;
    std::string summary;
    std::string range;                 ///< Such as "8 to 255" or "on or off".
    std::string default_value;         ///< As `get_tunable` gives it.
    std::vector<std::string> choices;  ///< Every valid value, if there are only a few.
};

/// `retry_count` is in the first two. Setting the global one as `lnet_retry_count` works too.
ULNET_API std::span<const TunableInfo> interface_tunables();
ULNET_API std::span<const TunableInfo> global_tunables();
ULNET_API std::span<const TunableInfo> limit_tunables();

/// Sets a field from text. An unknown name gives `not_found` and a bad value `invalid_argument`,
/// with a message that lists what is valid; either way nothing changes.
ULNET_API Result<> set_tunable(Tunables& tunables, std::string_view name, std::string_view value);
ULNET_API Result<> set_tunable(GlobalSettings& global, std::string_view name,
                               std::string_view value);
ULNET_API Result<> set_tunable(Limits& limits, std::string_view name, std::string_view value);

/// A field as text that `set_tunable` takes.
ULNET_API Result<std::string> get_tunable(const Tunables& tunables, std::string_view name);
ULNET_API Result<std::string> get_tunable(const GlobalSettings& global, std::string_view name);
ULNET_API Result<std::string> get_tunable(const Limits& limits, std::string_view name);

}  // namespace ulnet
