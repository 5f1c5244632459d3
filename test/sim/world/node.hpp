#pragma once

/// \file
/// A real node's management and shards on a simulated host. Each sleeps whenever a real one could,
/// so a lost wake-up shows.

#include <deque>
#include <memory>
#include <set>
#include <vector>

#include <ulnet/queue.hpp>
#include <ulnet/status.hpp>

#include "runtime/host.hpp"
#include "runtime/management.hpp"
#include "runtime/shard_core.hpp"
#include "sim/world/device.hpp"

namespace ulnet::sim {

class World;

/// Small, so that a node is cheap to start.
inline constexpr Limits small_limits{.operations = 256,
                                     .entries = 256,
                                     .queues = 4,
                                     .lazy_blocks = 32,
                                     .peers = 64,
                                     .heap_bytes = 16 << 20};

struct NodeSpec {
    unsigned shards = 1;
    /// Node n's rail r is 10.r.0.n@o2ib, counting nodes from 1.
    unsigned rails = 1;
    std::vector<Nid> nids;  ///< If given, instead of those.
    Tunables tunables;
    GlobalSettings global;
    Limits limits = small_limits;
    std::vector<RouteSettings> routes;
    std::vector<PeerSettings> peers;
    Hardware hardware;
};

class SimNode final : runtime::Host, SimDevice::Sleeper {
public:
    SimNode(World& world, const NodeSpec& spec);
    ~SimNode();

    Nid nid(unsigned rail = 0) const { return nids_.at(rail); }
    const std::vector<Nid>& nids() const { return nids_; }
    unsigned shard_count() const { return shard_count_; }

    // Its life. What it was given by `allocate` is kept; entries and queues are not.

    bool running() const { return management_ != nullptr; }
    void start();
    /// Closes its queues and stops it in good order, which runs the world. Returns how long it
    /// took.
    Tick stop();
    /// As SIGKILL does, or with `quietly` as a power cut does, which tells no peer.
    void kill(bool quietly = false);
    /// Keeps a shard, or management, from running for a while.
    void stall_shard(unsigned shard, Tick duration);
    void stall_management(Tick duration);

    // Using it. Each of these wakes what it returns, so call them afresh for each use.

    runtime::Management& management();
    runtime::ShardCore& shard(unsigned index = 0);
    /// A queue whose events go to `on_event`, or else to `events`.
    Queue& queue(unsigned shard = 0);
    /// Attaches the entry on every shard's queue, for good.
    void serve(const Match& match);
    /// Zeroed and registered, in the heap.
    std::span<std::byte> allocate(std::size_t bytes);
    /// Zeroed and registered, outside the heap.
    std::span<std::byte> allocate_outside(std::size_t bytes);

    // Watching it.

    /// Runs the world for the few passes that the shards need to answer.
    Status status();
    Counters counters();
    /// Whether a device or a peer may still touch any of these bytes.
    bool exposes(std::span<const std::byte> bytes) const;
    /// What its devices hold for it.
    struct Holdings {
        std::size_t channels = 0, lanes = 0, frames = 0, windows = 0, loans = 0, registrations = 0;
        friend bool operator==(const Holdings&, const Holdings&) = default;
    };
    Holdings holdings() const;
    /// Has the shards and management look for work that was given to them from outside.
    void wake();

    Settings settings;  ///< For the next `start`.
    std::vector<Event> events;
    std::function<void(unsigned shard, const Event&)> on_event;
    bool reads_events = true;

private:
    struct Thread {
        Thread(Clock& clock, std::function<void()> run) : alarm{clock, std::move(run)} {}
        Alarm alarm;
        Tick stalled_until{};
        bool armed = false;
        bool resting = false;  ///< The test is inside one of the shard's blocking calls.
        unsigned idle_spins = 0;
    };

    Tick read_clock() noexcept override;
    std::uint64_t new_incarnation() override;
    Result<std::unique_ptr<ObjectSource>> make_pool(unsigned shard, const char* name,
                                                    std::size_t size, unsigned count) override;
    unsigned numa_distance(unsigned shard, int device_node) override;
    Result<std::unique_ptr<driver::Device>> open_device(
        const InterfaceSettings& interface) override;
    void watch(int fd) override;
    void unwatch(int fd) override { watched_.erase(fd); }
    void wake_management() noexcept override { rouse(manager_); }
    void wake_shard(unsigned shard) noexcept override { rouse(shards_[shard]); }
    bool rest(runtime::ShardCore& shard, Tick limit) noexcept override;

    void event_ready(SimDevice& device) override;
    void completion_ready(unsigned shard) override { wake_shard(shard); }
    void device_closed(SimDevice& device) override { std::erase(devices_, &device); }

    void rouse(Thread& thread);
    void run_management();
    void run_shard(unsigned index);
    bool read_events(unsigned shard);
    void register_region(std::span<std::byte> bytes);
    void expect_empty_pools();
    void tear_down();

    World& world_;
    std::vector<Nid> nids_;
    unsigned shard_count_;
    std::unique_ptr<std::byte[]> heap_;
    std::size_t heap_used_;
    std::vector<Bytes> outside_;

    Thread manager_;
    std::deque<Thread> shards_;
    std::vector<SimDevice*> devices_;
    std::set<int> watched_;
    int next_fd_ = 100;
    bool dying_ = false;
    std::unique_ptr<runtime::Management> management_;
    std::vector<Queue> queues_;
};

}  // namespace ulnet::sim
