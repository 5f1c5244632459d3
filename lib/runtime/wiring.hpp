#pragma once

/// \file
/// The rings between a node's threads, and what crosses them.

#include <algorithm>
#include <deque>
#include <variant>

#include "base/ring.hpp"
#include "lnd/commands.hpp"
#include "lnet/commands.hpp"
#include "runtime/mailbox.hpp"

namespace ulnet::runtime {

class ShardTask;

/// Names a pool by its place in `ShardStatus::pools`.
struct Starvation {
    unsigned pool;
    bool starved;
};

using Order = std::variant<lnd::Command, lnet::Placement, lnet::LocalInterface, lnet::RouteChange,
                           GlobalSettings, Starvation, ShardTask*>;
using Report = std::variant<lnd::Notice, lnet::Notice>;

class Wiring {
public:
    struct ToShard {
        explicit ToShard(unsigned capacity) : orders{capacity}, reports{capacity} {}
        Mailbox mailbox;
        Ring<Order> orders;
        Ring<Report> reports;
    };
    /// A shard has at most `window` operations with another, so neither ring can overflow: a
    /// cancellation needs an operation of its own, and can linger for one window after that ends.
    struct Pair {
        explicit Pair(unsigned window) : forwarded{3 * window}, returned{window} {}
        Ring<Put> forwarded;
        Ring<lnet::Returned> returned;
    };

    static unsigned window_for(unsigned shards) noexcept {
        return shards == 1 ? 0 : std::clamp(4096 / (shards - 1), 64U, 2048U);
    }

    Wiring(unsigned shards, const Limits& limits) : window{window_for(shards)} {
        for (unsigned shard = 0; shard < shards; ++shard) {
            shards_.emplace_back(std::clamp(limits.peers / 16, 15U, 511U));
            for (unsigned other = 1; other < shards; ++other) pairs_.emplace_back(window);
        }
    }

    unsigned shard_count() const noexcept { return shards_.size(); }
    ToShard& shard(unsigned index) noexcept { return shards_[index]; }
    /// For the operations of `origin` that `owner` carries out.
    Pair& pair(unsigned origin, unsigned owner) noexcept {
        return pairs_[origin * (shard_count() - 1) + owner - (owner > origin ? 1 : 0)];
    }

    const unsigned window;

private:
    std::deque<ToShard> shards_;
    std::deque<Pair> pairs_;
};

}  // namespace ulnet::runtime
