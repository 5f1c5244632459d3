// An application that owns EAL, as an SPDK target does. It lends one worker lcore to a node, and
// polls a second node's shard from its own loop:
//
//     embedded --lcores '(0-1)@(0-1)' --no-huge --no-pci --no-shconf -- 1@shm 2@shm

#include <rte_eal.h>
#include <rte_lcore.h>

#include <array>

#include "support.hpp"

using namespace ulnet;

void ping_from_our_own_loop(const char* lent_spec, const char* polled_spec, unsigned worker) {
    const Node lent = must(Node::start(lent_spec, {.lcores = {worker}}));
    Node polled = must(Node::start(polled_spec, {.polled_by_caller = true}));

    Queue queue = must(polled.shard(0).open());
    std::array<std::byte, 1024> answer{};
    must(queue.get({.target = lent.nids().front(),
                    .portal = ping_portal,
                    .match_bits = ping_match_bits,
                    .sink = answer}));
    std::span<const Event> events;
    while (events.empty()) {
        events = queue.poll();  // The application's other pollers would go beside this one.
    }
    must(events[0].status);
    const PingReply reply = must(parse_ping_reply(std::span{answer}.first(events[0].length)));
    std::cout << to_string(reply.interfaces.at(0).nid) << " answers from lcore "
              << lent.status().lcores.back().lcore << '\n';
}

int main(int argc, char** argv) {
    const int taken = rte_eal_init(argc, argv);
    if (taken < 0 || argc - taken != 3 || rte_lcore_count() < 2) {
        std::cerr << "usage: embedded EAL_OPTIONS_WITH_TWO_LCORES -- SPEC SPEC\n";
        return 2;
    }
    ping_from_our_own_loop(argv[taken + 1], argv[taken + 2], rte_get_next_lcore(-1, 1, 0));
    return rte_eal_cleanup();
}
