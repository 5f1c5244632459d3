// Ten times the peers must cost a node no more than twelve times the work.
//
// All peers dial at once. Each is sent a PUT, sends one, stays idle for a second and hangs up.
// What counts is the time in nodes' management and shards, simulated driver calls included.
//
// A world of 1,000 peers fits in the processor's caches and one of 10,000 does not. So the target
// is held against a node that has 1,000 peers in a world of 10,000, beside nine more like it.

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "sim/world/world.hpp"

namespace ulnet::sim {
namespace {

constexpr unsigned runs = 5;
constexpr double target = 12;

double milliseconds_per_node(unsigned node_count, unsigned peers_each) {
    World world;
    world.audits = false;
    const unsigned count = node_count * peers_each;
    unsigned successes = 0;
    std::deque<SimNode>& nodes = world.nodes();
    while (nodes.size() < node_count) {
        SimNode& node = world.add_node({.limits = {.heap_bytes = 1 << 20}});
        node.serve({.portal = 1, .manage_remote = true});
        node.on_event = [&](unsigned, const Event& event) { successes += event.ok() ? 1 : 0; };
    }
    std::vector<RawPeer*> peers(count);
    for (RawPeer*& peer : peers) peer = &world.add_peer();
    const auto until_each_node = [&](auto&& done) {
        return std::ranges::all_of(
            nodes, [&](SimNode& node) { return world.run_until([&] { return done(node); }); });
    };
    world.run_for(1ms);

    world.time_in_nodes.emplace();
    for (unsigned i = 0; i < count; ++i)
        peers[i]->dial(peers[i]->request_for(nodes[i % node_count].nid()));
    bool served = until_each_node(
        [&](SimNode& node) { return node.counters().connections_opened == peers_each; });
    for (unsigned i = 0; i < count; ++i) {
        RawConnection& connection = peers[i]->connections.front();
        connection.send_lnet(connection.header(wire::LnetType::put, 1));
        SimNode& node = nodes[i % node_count];
        const World::Running running{world, node, 0};
        served &= node.queue().put({.target = peers[i]->nid(), .portal = 1}) == Errc::ok;
    }
    served &= world.run_until([&] { return successes == 2 * count; });
    world.run_for(1s);
    for (RawPeer* peer : peers) peer->connections.front().close();
    served &=
        until_each_node([&](SimNode& node) { return world.port(node.nid()).device->lanes == 0; });
    if (!served) {
        std::fprintf(stderr, "%u peers were not all served. %s\n", count, world.failure().c_str());
        std::exit(EXIT_FAILURE);
    }
    return std::chrono::duration<double, std::milli>{*world.time_in_nodes}.count() / node_count;
}

double best_of_runs(unsigned node_count, unsigned peers_each) {
    double best = milliseconds_per_node(node_count, peers_each);
    for (unsigned run = 1; run < runs; ++run)
        best = std::min(best, milliseconds_per_node(node_count, peers_each));
    return best;
}

}  // namespace
}  // namespace ulnet::sim

int main() {
    using namespace ulnet::sim;
    const double alone = best_of_runs(1, 1000), among_ten = best_of_runs(10, 1000),
                 large = best_of_runs(1, 10'000);
    std::printf("10,000 peers: %.1f ms\n", large);
    std::printf("1,000 peers, alone: %.1f ms, ratio %.1f\n", alone, large / alone);
    std::printf("1,000 peers in a world of 10,000: %.1f ms, ratio %.1f (target: at most %.0f)\n",
                among_ten, large / among_ten, target);
    return large <= target * among_ten ? EXIT_SUCCESS : EXIT_FAILURE;
}
