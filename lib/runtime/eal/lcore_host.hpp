#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "driver/shared_heap.hpp"
#include "runtime/eal/clock.hpp"
#include "runtime/eal/placement.hpp"
#include "runtime/host.hpp"

namespace ulnet::runtime {

/// The world as a real node has it: the TSC, mempools, drivers, and descriptors to sleep on.
class LcoreHost final : public Host {
public:
    /// The topology, the seats and the heap must outlive it.
    static Result<std::unique_ptr<LcoreHost>> create(const Topology& topology,
                                                     const Placement& placement,
                                                     driver::Heap& heap);

    Tick read_clock() noexcept override { return clock_.now(); }
    std::uint64_t new_incarnation() override;
    Result<std::unique_ptr<ObjectSource>> make_pool(unsigned shard, const char* name,
                                                    std::size_t size, unsigned count) override;
    unsigned numa_distance(unsigned shard, int device_node) override;
    Result<std::unique_ptr<driver::Device>> open_device(
        const InterfaceSettings& interface) override;
    void watch(int fd) override;
    void unwatch(int fd) override;
    void wake_management() noexcept override;
    /// Safe at any time, and in a signal handler: it ends the shard's present or next sleep.
    void wake_shard(unsigned shard) noexcept override;
    bool rest(ShardCore& shard, Tick limit) noexcept override;

    /// Management's sleep: until it is woken, a watched descriptor is readable, or `deadline`.
    void rest_management(Tick deadline);

private:
    struct alignas(64) Sleeper {
        FileDescriptor wake;
        std::atomic<bool> shares_cpu{false};
        // The shard's own.
        Tick crowded_until{};  ///< Until then it sleeps where it would yield.
        unsigned yields = 0;
        long switches = 0;
        bool sharers_asleep = false;  ///< Its latest yields found nobody to run.
    };

    LcoreHost(const Topology& topology, const Placement& placement, driver::Heap& heap);

    void give_way(ShardCore& shard, Sleeper& sleeper, Tick limit) noexcept;
    void sleep(ShardCore& shard, Sleeper& sleeper, Tick limit) noexcept;
    void look_for_sharers();

    const TscClock clock_;
    const bool cramped_;
    std::vector<Sleeper> sleepers_;
    const Topology& topology_;
    const std::vector<Seat>& seats_;
    driver::Heap& heap_;
    FileDescriptor epoll_, management_wake_;

    // Shards read the above in every pass, and this is written whenever management wakes.
    alignas(64) std::atomic<bool> management_awake_{false};
    Tick next_look_{};
};

}  // namespace ulnet::runtime
