#pragma once

/// \file
/// Ways to make a node misbehave on purpose, so that a lab can watch it and its peers recover.

#include <chrono>
#include <cstdint>
#include <string>

#include <ulnet/nid.hpp>

namespace ulnet {

enum class RejectAs : std::uint8_t { race, stale, no_resources, fatal };

struct Fault {
    enum class Kind : std::uint8_t {
        drop_connection,   ///< Closes `count` of the peer's connections, once.
        reject_connects,   ///< Refuses the peer's next `count` requests.
        delay_connects,    ///< Holds the next `count` attempts, either way, for `delay`.
        withhold_credits,  ///< Returns no credits to the peer.
        starve_pool,       ///< Makes `pool` seem empty on every shard.
    };
    Kind kind;
    Nid peer = any_nid;
    unsigned count = 0;  ///< 0: all, until the faults are cleared.
    RejectAs reject_as = RejectAs::race;
    std::chrono::milliseconds delay{0};
    std::string pool;  ///< A name from `ShardStatus::pools`.
};

}  // namespace ulnet
