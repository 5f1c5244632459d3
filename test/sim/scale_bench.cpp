// Ten times the peers must cost a node no more than twelve times the work.
//
// All peers dial at once. Each is sent a PUT, sends one, stays idle for a second and hangs up.
// What counts is the time in the node's management and shard, simulated driver calls included.

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "sim/world/world.hpp"

namespace ulnet::sim {
namespace {

constexpr unsigned few = 1000, many = 10'000, runs = 7;
constexpr double target = 12;

double seconds_for(unsigned count) {
    World world;
    world.audits = false;
    SimNode& node = world.add_node({.limits = {.heap_bytes = 1 << 20}});
    node.serve({.portal = 1, .manage_remote = true});
    unsigned successes = 0;
    node.on_event = [&](unsigned, const Event& event) { successes += event.ok() ? 1 : 0; };
    std::vector<RawPeer*> peers;
    for (unsigned i = 0; i < count; ++i) peers.push_back(&world.add_peer());
    world.run_for(1ms);

    world.time_in_nodes.emplace();
    for (RawPeer* peer : peers) peer->dial(peer->request_for(node.nid()));
    bool done = world.run_until([&] { return node.counters().connections_opened == count; });
    {
        const World::Running running{world, node, 0};
        for (RawPeer* peer : peers)
            done &= node.queue().put({.target = peer->nid(), .portal = 1}) == Errc::ok;
    }
    for (RawPeer* peer : peers) {
        RawConnection& connection = peer->connections.front();
        connection.send_lnet(connection.header(wire::LnetType::put, 1));
    }
    done &= world.run_until([&] { return successes == 2 * count; });
    world.run_for(1s);
    for (RawPeer* peer : peers) peer->connections.front().close();
    done &= world.run_until([&] { return world.port(node.nid()).device->lanes == 0; });
    if (!done) {
        std::fprintf(stderr, "%u peers were not all served. %s\n", count, world.failure().c_str());
        std::exit(EXIT_FAILURE);
    }
    return std::chrono::duration<double>{*world.time_in_nodes}.count();
}

}  // namespace
}  // namespace ulnet::sim

int main() {
    using namespace ulnet::sim;
    double small = seconds_for(few), large = seconds_for(many);
    for (unsigned run = 1; run < runs; ++run) {
        small = std::min(small, seconds_for(few));
        large = std::min(large, seconds_for(many));
    }
    std::printf("%u peers: %.1f ms\n%u peers: %.1f ms\nratio: %.1f (target: at most %.0f)\n", few,
                small * 1e3, many, large * 1e3, large / small, target);
    return large <= target * small ? EXIT_SUCCESS : EXIT_FAILURE;
}
