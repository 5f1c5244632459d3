/// \file
/// A peer restarts while a PUT waits for it. For outages of several lengths, prints the seconds
/// from its listening again to the PUT's arrival.

#include <optional>
#include <thread>

#include "flood.hpp"

namespace ulnet::bench {
namespace {

using namespace std::chrono_literals;

const Nid peer_nid = shm_nid(2);

class Peer {
public:
    Peer() : node_{start_node(settings_for({peer_nid}))}, end_{node_.shard(0)} { end_.accept({}); }

    Seconds await_message() {
        const Stopwatch watch;
        while (end_.arrived() == 0) {
            if (watch.elapsed() > 10s) die("the message never arrived");
            end_.step();
            std::this_thread::yield();
        }
        const Seconds waited = watch.elapsed();
        for (const Stopwatch settling; settling.elapsed() < 20ms;) end_.step();
        return waited;
    }

private:
    Node node_;
    Flood<Put> end_;
};

void run() {
    // The sender has its own thread and default settings, so it sleeps through the outage.
    Node sender = must(Node::start(settings_for({shm_nid(1)})));
    Queue queue;
    sender.call(0, [&](Shard& shard) { queue = must(shard.open()); });
    const auto send = [&] {
        sender.call(0, [&](Shard&) {
            const Errc refusal = queue.put({.target = peer_nid, .portal = portal});
            if (refusal != Errc::ok) die(describe(refusal));
        });
    };

    std::optional<Peer> peer{std::in_place};
    send();
    peer->await_message();
    for (const auto outage : {1ms, 7ms, 30ms, 110ms, 270ms, 630ms, 1490ms, 4010ms}) {
        peer.reset();
        // What is sent before the sender has heard of the disconnect fails, as promised.
        while (!sender.status().connections.empty()) std::this_thread::sleep_for(100us);
        send();
        std::this_thread::sleep_for(outage);
        std::printf("%f\n", peer.emplace().await_message().count());
    }
    sender.call(0, [&](Shard&) { queue.close(); });
}

}  // namespace
}  // namespace ulnet::bench

int main() { ulnet::bench::run(); }
