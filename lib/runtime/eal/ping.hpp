#pragma once

#include <chrono>

#include "runtime/eal/engine.hpp"

namespace ulnet::runtime {

/// Pings from the peer's own shard. With `discover`, that shard then learns the peer's NIDs too.
Result<PingReply> ping_peer(Engine& engine, Nid peer, std::chrono::milliseconds timeout,
                            bool discover);

}  // namespace ulnet::runtime
