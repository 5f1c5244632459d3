#pragma once

/// \file
/// The simulated network, and the knobs that make it misbehave.

#include <array>
#include <deque>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include <ulnet/driver.hpp>

#include "sim/world/clock.hpp"

namespace ulnet::sim {

class Endpoint;
class Fabric;
class SimDevice;

using Bytes = std::vector<std::byte>;
inline constexpr unsigned unlimited = std::numeric_limits<unsigned>::max();

/// One direction between two addresses. Its fields may be changed at any time.
struct Way {
    Tick latency = 2us;
    Tick jitter = 1us;
    /// Nothing gets through. What was sent meanwhile does once this ends, if the sender still
    /// tries.
    bool cut = false;
    bool loses_requests = false;  ///< Connection requests vanish; all else passes.
    Tick resolve_delay{};
    Tick request_delay{};
    Tick last_handshake_delay{};  ///< For the packet that gives the listener `established`.
    Errc resolve_error = Errc::ok;
    unsigned stale_refusals = 0;             ///< The next so many requests end in a `stale` event.
    std::uint64_t requests = 0, frames = 0;  ///< Counts of what has been sent this way.
};

/// What the lanes of one shard share. A lane that finds none left is `starved`.
enum class Resource : std::uint8_t { frames, windows, loans };
inline constexpr std::size_t resource_count = 3;

/// The kind of device at an address.
struct Hardware {
    /// With `lends` it works as shm does: a frame completes once the peer has released it.
    driver::Traits traits;
    unsigned send_slots = unlimited;  ///< For each lane's uncompleted frames and writes.
    unsigned max_depth = unlimited;   ///< A deeper lane is `too_large`.
    unsigned max_lanes = unlimited;
    bool slow_grants = false, slow_revocations = false;  ///< They are `pending` at first.
    bool refuses_memory = false;
    bool lies = false;  ///< About its credits and sinks, so a sender is not blamed for overruns.
    bool privileged = true;  ///< It dials from a privileged port.
    Tick drain_time = 5us;
    Tick retry_limit = 8s;  ///< Unless it lends, a lane that is not heard for so long fails.
};

/// An address on the fabric. It outlives the devices opened on it.
class Port {
public:
    Port(Fabric& fabric, std::uint32_t address) : fabric{fabric}, address{address} {
        limits_.fill(unlimited);
    }

    /// For each shard. What is in use stays so.
    void limit(Resource resource, unsigned count);
    unsigned limit(Resource resource) const { return limits_[static_cast<unsigned>(resource)]; }
    /// Stops or restarts all traffic, and tells the node.
    void set_link(bool up);
    /// Removing the device fails its lanes, and it cannot be opened until it is back.
    void set_present(bool present);
    bool link_up() const { return link_up_; }
    bool present() const { return present_; }
    bool passes_traffic() const { return link_up_ && present_ && !isolated; }
    /// The channels that exist, the oldest first.
    std::vector<Endpoint*> endpoints() const;

    Fabric& fabric;
    const std::uint32_t address;
    Hardware hardware;
    bool isolated = false;  ///< Nothing gets in or out, and nobody is told.
    /// Sees each request before the listener does. What it returns refuses the request.
    std::function<std::optional<Bytes>(std::span<const std::byte> request)> screen;
    SimDevice* device = nullptr;

private:
    std::array<unsigned, resource_count> limits_;
    bool link_up_ = true, present_ = true;
};

class Fabric {
public:
    /// Who is running, besides shards, which go by their index.
    static constexpr int test_thread = -2, management_thread = -1;

    explicit Fabric(std::uint64_t seed);
    Fabric(const Fabric&) = delete;
    Fabric& operator=(const Fabric&) = delete;
    ~Fabric();

    Tick now() const { return clock.now(); }
    /// Only a NID's address counts, as on a real fabric.
    Port& port(Nid nid) { return port(nid.address()); }
    Port& port(std::uint32_t address);
    Way& way(Nid from, Nid to) { return way(from.address(), to.address()); }
    Way& way(std::uint32_t from, std::uint32_t to);
    /// Cuts or heals both ways.
    void partition(Nid a, Nid b, bool cut = true) { way(a, b).cut = way(b, a).cut = cut; }
    /// The ends at `local` of its established connections to `remote`.
    std::vector<Endpoint*> connections(Nid local, Nid remote);

    /// Fails the test. Only the first failure is kept, as the rest tend to follow from it.
    [[gnu::format(printf, 2, 3)]] void fail(const char* format, ...);
    const std::string& failure() const { return failure_; }
    /// Sums up when every frame was sent, to tell whether two runs were the same.
    std::uint64_t digest() const { return digest_; }

    // For the simulator's own parts.
    Endpoint& make_endpoint(SimDevice& device, std::uint32_t remote, bool dialled);
    void record_frame(const Endpoint& from, std::span<const std::byte> frame);

    Clock clock;
    Random random;
    Way default_way;  ///< For ways not yet used.
    /// Sees each frame as it is posted.
    std::function<void(const Endpoint& from, std::span<const std::byte> frame)> on_frame;
    int thread = test_thread;

private:
    std::unordered_map<std::uint32_t, Port> ports_;
    std::unordered_map<std::uint64_t, Way> ways_;
    /// Kept to the end, so that a packet can always ask what became of either.
    std::vector<std::unique_ptr<Endpoint>> endpoints_;
    std::string failure_;
    std::uint64_t digest_ = 0;
};

}  // namespace ulnet::sim
