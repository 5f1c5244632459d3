#pragma once

#include <cstddef>
#include <memory>

#include <ulnet/driver.hpp>
#include <ulnet/shard.hpp>

#include "base/object_source.hpp"

namespace ulnet::runtime {

class ShardCore;

/// All that a node's logic needs from the world: EAL and epoll for a real node, or a simulator.
class Host {
public:
    /// From any thread.
    virtual Tick read_clock() noexcept = 0;
    /// Not 0, and never the same twice, across restarts too.
    virtual std::uint64_t new_incarnation() = 0;

    // From management's thread.

    /// Memory for `count` objects of `size` bytes, near the shard.
    virtual Result<std::unique_ptr<ObjectSource>> make_pool(unsigned shard, const char* name,
                                                            std::size_t size, unsigned count) = 0;
    /// The NUMA distance from a shard to a device's node, which may be -1. 10 is local.
    virtual unsigned numa_distance(unsigned shard, int device_node) = 0;
    virtual Result<std::unique_ptr<driver::Device>> open_device(
        const InterfaceSettings& interface) = 0;
    /// Management's step is to run whenever a watched descriptor is readable.
    virtual void watch(int fd) = 0;
    virtual void unwatch(int fd) = 0;

    // From any thread.

    virtual void wake_management() noexcept = 0;
    /// Called only between the shard's `arm` and `disarm`, or just after.
    virtual void wake_shard(unsigned shard) noexcept = 0;

    /// From the shard's thread, in `Shard::wait`, after a pass that had no work. It may return at
    /// once, yield, or sleep for at most `limit`. Returns false if waiting cannot help, because
    /// nothing else runs meanwhile.
    virtual bool rest(ShardCore& shard, Tick limit) noexcept = 0;

protected:
    ~Host() = default;
};

}  // namespace ulnet::runtime
