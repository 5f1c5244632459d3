#pragma once

#include <map>

#include "fuzz/target.hpp"
#include "sim/world/world.hpp"

namespace ulnet::fuzz {

using namespace std::chrono_literals;

inline constexpr std::uint32_t sizes[] = {8, 0, 1, 200, 3976, 3977, 9000, 20'000};
inline constexpr std::size_t largest = 20'000;
enum Portal : std::uint8_t { anywhere = 1, in_turn, lazy, witness };

/// The application of the node under test. It checks every promise that it can see.
class Victim {
public:
    static sim::NodeSpec choose_node(Input& input) {
        sim::NodeSpec spec{.shards = input.one_in(8) ? 2U : 1U,
                           .tunables = {.peer_credits = input.one_in(4) ? 16U : 8U,
                                        .conns_per_peer = input.one_in(8) ? 2U : 1U,
                                        .timeout = 1},
                           .global = {.discovery = !input.one_in(2), .transaction_timeout = 1},
                           .limits = {.operations = 32,
                                      .entries = 32,
                                      .queues = 2,
                                      .lazy_blocks = 4,
                                      .peers = 256,
                                      .heap_bytes = 1 << 20}};
        spec.hardware.traits = {.lends = input.one_in(2), .lend_from = 192};
        spec.hardware.slow_grants = input.one_in(8);
        spec.hardware.slow_revocations = input.one_in(4);
        return spec;
    }

    Victim(Input& input, sim::World& world, sim::SimNode& node, sim::RawPeer& peer)
        : input_{input}, world_{world}, node_{node}, peer_{peer} {
        world_.run_for(100us);  // The shards hear of the settings in their first pass.
        node_.on_event = [this](unsigned, const Event& event) { check(event); };
        // Memory outside the heap has the sanitizer's guards right around it.
        serve({.portal = anywhere,
               .ignore_bits = ~std::uint64_t{0},
               .access = Access::both,
               .manage_remote = true,
               .truncate = true});
        serve({.portal = in_turn, .access = Access::both});
        serve({.portal = in_turn, .match_bits = 1, .manage_remote = true});
        set_lazy(true);
    }

    void start_operation() {
        const std::uint32_t size = input_.pick(sizes);
        if (!heap_buffer_.data()) heap_buffer_ = node_.allocate(largest);
        const auto buffer = size != 0 && input_.one_in(2) && ++outside_ < 8
                                ? node_.allocate_outside(size)
                                : heap_buffer_.first(size);
        const bool flag = input_.one_in(2);
        Queue& queue = node_.queue(input_.below(node_.shard_count()));
        const Errc taken = input_.one_in(2) ? queue.get({.target = peer_.nid(),
                                                         .portal = 1,
                                                         .exact = flag,
                                                         .sink = buffer,
                                                         .user = ++last_user_})
                                            : queue.put({.target = peer_.nid(),
                                                         .portal = 1,
                                                         .ack = flag,
                                                         .payload = buffer,
                                                         .user = ++last_user_});
        if (taken == Errc::ok) operations_[last_user_] = size;
    }

    void change_application() {
        if (const unsigned choice = input_.below(4); choice == 0) {
            node_.reads_events = !node_.reads_events;
        } else if (choice == 1) {
            node_.queue().cancel();
        } else if (++outside_ < 8) {
            serve({.portal = lazy, .truncate = choice == 2, .threshold = 2});
        }
    }

    void finish() {
        node_.reads_events = true;
        require(world_.run_until([&] { return operations_.empty(); }, 8s) || failed(),
                "every operation ends");
        if (!failed()) expect_a_healthy_peer_to_be_served();
        set_lazy(false);
        node_.stop();
        require(!failed(), world_.failure());
    }

private:
    bool failed() const { return !world_.failure().empty(); }

    void set_lazy(bool on) {
        for (unsigned shard = 0; shard < node_.shard_count(); ++shard) {
            require(node_.shard(shard).set_lazy(lazy, on) == Errc::ok, "a portal can be lazy");
        }
    }

    void serve(Match match) {
        match.buffer = node_.allocate_outside(largest / 2);
        node_.serve(match);
    }

    void check(const Event& event) {
        if (event.type == EventType::put || event.type == EventType::get) {
            require(!event.ok() || event.length == 0 ||
                        std::uint64_t{event.offset} + event.length <= largest / 2,
                    "a request stays within its entry");
            witnessed_ |= event.portal == witness && event.source != peer_.nid();
        } else if (event.type != EventType::unlinked) {
            const auto operation = operations_.find(event.user);
            require(operation != operations_.end(), "an operation has one event");
            require(!event.ok() || event.length <= operation->second,
                    "no more moves than was asked");
            operations_.erase(operation);
        }
    }

    void expect_a_healthy_peer_to_be_served() {
        for (sim::RawConnection& connection : peer_.connections) connection.close();
        peer_.on_request = [](sim::RawConnection& connection) { connection.close(); };
        world_.run_for(10ms);
        serve({.portal = witness});
        // Like LNet, ulnet believes what a peer says of its NIDs. It cannot have guessed this one.
        sim::RawConnection& healthy =
            world_.add_peer(parse_nid("172.27.93.201@o2ib").value()).connect(node_.nid());
        healthy.send_lnet(healthy.header(wire::LnetType::put, witness));
        witnessed_ = false;
        require(world_.run_until([&] { return witnessed_; }, 2s) || failed(),
                "a healthy peer is served");
    }

    Input& input_;
    sim::World& world_;
    sim::SimNode& node_;
    sim::RawPeer& peer_;
    std::map<std::uint64_t, std::uint32_t> operations_;  ///< Their sizes, by `user`.
    std::uint64_t last_user_ = 0;
    std::span<std::byte> heap_buffer_;
    unsigned outside_ = 0;
    bool witnessed_ = false;
};

}  // namespace ulnet::fuzz
