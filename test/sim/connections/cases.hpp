#pragma once

/// \file
/// What the tests of connections share. Those named CaseNN are the known ways in which RDMA
/// messaging stacks have broken, which doc/connections.md lists.

#include <algorithm>

#include "sim/fixture.hpp"

namespace ulnet::sim {

inline constexpr std::uint8_t portal = 1;
inline constexpr GlobalSettings no_discovery{.discovery = false};

class Connections : public Sim {
protected:
    /// An operation's event is taken when it is awaited, so one that is left is a second one.
    void TearDown() override {
        run_for(10ms);
        for (SimNode& node : nodes()) {
            for (const EventType type : {EventType::sent, EventType::acked, EventType::replied}) {
                EXPECT_EQ(events_of(node, type).size(), 0U) << "events that nobody expected";
            }
        }
        Sim::TearDown();
    }

    /// A node that takes PUTs and GETs on `portal`.
    SimNode& add_server(const NodeSpec& spec = {}) {
        SimNode& node = add_node(spec);
        buffers_[&node] = node.allocate(1 << 16);
        serve(node);
        return node;
    }
    void serve(SimNode& node) {
        node.serve({.portal = portal,
                    .buffer = buffers_.at(&node),
                    .access = Access::both,
                    .manage_remote = true});
    }
    void restart(SimNode& node) {
        node.start();
        serve(node);
    }

    static Put acked(Nid target) { return {.target = target, .portal = portal, .ack = true}; }
    static Put plain(Nid target, std::uint64_t number = 0) {
        return {.target = target, .portal = portal, .header_data = number};
    }
    /// Starts PUTs whose header data counts from 0.
    std::vector<std::uint64_t> start_many(SimNode& node, Put put, unsigned count) {
        std::vector<std::uint64_t> users;
        for (put.header_data = 0; put.header_data < count; ++put.header_data)
            users.push_back(start(node, put));
        return users;
    }
    void expect_all(SimNode& node, const std::vector<std::uint64_t>& users,
                    Errc status = Errc::ok) {
        for (const std::uint64_t user : users) ASSERT_EQ(outcome(node, user).status, status);
    }
    /// Each sends to the other at the same instant.
    void cross(SimNode& a, SimNode& b) {
        const std::uint64_t from_a = start(a, acked(b.nid())), from_b = start(b, acked(a.nid()));
        EXPECT_EQ(outcome(a, from_a).status, Errc::ok);
        EXPECT_EQ(outcome(b, from_b).status, Errc::ok);
    }

    void expect_arrivals_in_order(SimNode& node, unsigned count) {
        run_for(1ms);
        const std::vector<Event> arrivals = events_of(node, EventType::put);
        ASSERT_EQ(arrivals.size(), count);
        for (unsigned i = 0; i < count; ++i) ASSERT_EQ(arrivals[i].header_data, i);
    }
    void expect_even_rotation(SimNode& from, Nid to) {
        constexpr unsigned rounds = 3;
        std::map<Endpoint*, std::uint64_t> before;
        for (Endpoint* end : connections(from.nid(), to)) before[end] = end->frames_sent;
        for (unsigned i = 0; i < rounds * before.size(); ++i)
            EXPECT_EQ(put(from, plain(to)).status, Errc::ok);
        for (const auto& [end, frames] : before) EXPECT_EQ(end->frames_sent - frames, rounds);
    }
    /// Whatever ails the node's other peers, a new one is served at once.
    void expect_others_are_served(SimNode& node) {
        const Tick began = now();
        EXPECT_EQ(put(node, acked(add_server().nid())).status, Errc::ok);
        EXPECT_LT(now() - began, 1ms);
    }
    /// The lines of the log that name both the peer and the cause.
    std::size_t logged_about(Nid peer, std::string_view cause) const {
        return std::ranges::count_if(log, [&, text = to_string(peer)](const std::string& line) {
            return line.find(text) != std::string::npos && line.find(cause) != std::string::npos;
        });
    }

private:
    std::map<const SimNode*, std::span<std::byte>> buffers_;
};

}  // namespace ulnet::sim
