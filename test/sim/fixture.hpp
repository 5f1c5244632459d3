#pragma once

/// \file
/// What a test in the simulator starts from:
///
///     TEST_F(Sim, APutArrives) {
///         SimNode &a = add_node(), &b = add_node({.shards = 2});
///         b.serve({.portal = 1, .buffer = b.allocate(64)});
///         EXPECT_EQ(put(a, {.target = b.nid(), .portal = 1, .ack = true}).status, Errc::ok);
///     }

#include <gtest/gtest.h>

#include "sim/world/pattern.hpp"
#include "sim/world/world.hpp"

namespace ulnet {
void PrintTo(Errc code, std::ostream* out);
void PrintTo(Nid nid, std::ostream* out);
}  // namespace ulnet

namespace ulnet::sim {

/// The test fails if the world has. After it, each running node must stop in good order, with
/// nothing left in its pools or its devices.
class Sim : public testing::Test, public World {
protected:
    void TearDown() override;

    /// Starts an operation, and returns the `user` value that it was given.
    std::uint64_t start(SimNode& node, Put put, unsigned shard = 0);
    std::uint64_t start(SimNode& node, Get get, unsigned shard = 0);
    /// Runs until the node has the last event with this `user`, and takes that out of `events`.
    Event outcome(SimNode& node, std::uint64_t user, Tick limit = 200s);
    Event put(SimNode& node, const Put& put, unsigned shard = 0) {
        return outcome(node, start(node, put, shard));
    }
    Event get(SimNode& node, const Get& get, unsigned shard = 0) {
        return outcome(node, start(node, get, shard));
    }

    /// The node's events of one type.
    static std::vector<Event> events_of(const SimNode& node, EventType type);
    /// What the node's management and shards know of one pair of NIDs. It must exist.
    static RecordStatus record(SimNode& node, Nid remote, unsigned rail = 0);
    static PathStatus path(SimNode& node, Nid remote, unsigned rail = 0);

private:
    std::uint64_t next_user_ = std::uint64_t{1} << 40;
};

}  // namespace ulnet::sim
