#pragma once

#include <functional>
#include <memory>

#include "runtime/eal/latch.hpp"
#include "runtime/eal/lcore_host.hpp"
#include "runtime/management.hpp"

namespace ulnet::runtime {

/// Who steps a node's shards: lcores, or the application. The destructor lets go of the shards.
class ShardRunner {
public:
    virtual ~ShardRunner() = default;

    /// The application is about to be given this shard.
    virtual void hand_out(unsigned /*shard*/) noexcept {}
    /// Whether the calling thread is within a shard's loop, where waiting for one would never end.
    virtual bool inside() const noexcept = 0;
    /// Whether the shard is sure to be stepped while the calling thread is in `await`.
    virtual bool will_step(unsigned shard) const noexcept = 0;
    /// Waits for something that needs the shards to move. False if the deadline came first.
    virtual bool await(const Latch& latch, Deadline deadline) = 0;
    /// The application has stopped polling for good.
    virtual void take_back() {}
    /// Runs `loop` for all shards at once, each on its own thread, and waits for them.
    virtual void run(const std::function<void(Shard&)>& loop) = 0;
};

/// Launches each seat's lcore. They are released with the runner.
Result<std::unique_ptr<ShardRunner>> run_on_lcores(Management& management, LcoreHost& host,
                                                   std::vector<std::unique_ptr<Lcore>> lcores);
std::unique_ptr<ShardRunner> run_by_caller(Management& management);

}  // namespace ulnet::runtime
