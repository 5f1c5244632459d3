#pragma once

#include "lnet/stack.hpp"
#include "runtime/host.hpp"

namespace ulnet::runtime {

/// All the memory that one of a node's `shards` will ever use for messages and peers.
Result<lnet::Pools> make_pools(Host& host, unsigned shard, unsigned shards, const Limits& limits);
/// An upper bound for that, however many shards there are.
std::size_t pool_bytes(const Limits& limits);

}  // namespace ulnet::runtime
