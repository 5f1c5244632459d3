#pragma once

/// \file
/// Random messages between a world's nodes, and the promises that each of them must keep.

#include <deque>
#include <map>
#include <set>

#include "sim/world/world.hpp"

namespace ulnet::sim {

class Traffic {
public:
    enum class Kind : std::uint8_t { put, acked_put, lazy_put, get };

    struct Plan {
        Kind kind = Kind::acked_put;
        std::uint32_t length = 8;
        unsigned shard = 0;
        InterfaceId via = InterfaceId::any;
        Tick timeout = 10s;
    };
    struct Message {
        std::uint64_t id;
        Plan plan;
        SimNode *from, *to;
        Tick started;
        std::span<std::byte> buffer;
        Bytes unregistered;
        std::uint32_t offset = 0;  ///< In the target's entry.
        bool ended = false;
        bool abandoned = false;  ///< Its sender stopped before it ended.
        Event event{};
        unsigned arrivals = 0;
        unsigned target_life = 0;
    };

    explicit Traffic(World& world);
    ~Traffic();

    /// After each start of a node, and after its queues were cancelled.
    void serve(SimNode& node);
    /// Before a node is stopped or killed.
    void forget(SimNode& node);
    /// The node will be kept from its work for this long, so its events may be that late.
    void excuse(SimNode& node, Tick duration);
    /// Drops the messages that wait on the node's lazy portal.
    void clear_lazy_portal(SimNode& node);

    /// Null if the node has no room for it now.
    const Message* send(SimNode& from, SimNode& to, Nid target, Plan plan);
    /// Some messages at once, mostly alike.
    void send_burst(SimNode& from, SimNode& to);
    bool all_ended() const { return under_way_ == 0; }
    /// Fails the test for the first message that has not ended.
    void report_unended();
    /// What can be told only when nothing is on its way any more.
    void check_deliveries();
    std::size_t count() const { return messages_.size(); }

    /// Nothing that could excuse a failure has happened, so every message must arrive.
    bool flawless = true;

private:
    struct Arena {
        std::span<std::byte> bytes;
        std::size_t used = 0;
        bool has(std::size_t length) const { return length <= bytes.size() - used; }
        std::span<std::byte> take(std::size_t length);
    };
    struct Station {
        Arena inbox, buffers, outside;
        std::span<std::byte> source;
        std::vector<std::pair<Tick, Tick>> excuses;  ///< Until when, and for how long.
        unsigned life = 0;
        bool serving = false;
    };
    struct Stream {
        std::set<const Endpoint*> connections;
        std::uint64_t last_arrival = 0;
    };

    Plan random_plan(SimNode& from);
    std::span<std::byte> buffer_for(Message& message);
    Errc start(const Message& message, Nid target);
    void attach_later(const Message& message);
    void on_event(SimNode& node, const Event& event);
    void on_end(Message& message, const Event& event);
    void on_arrival(Message& message, const Event& event);
    void check_order(const Message& message);
    void require(bool holds, const Message& message, const char* otherwise);

    World& world_;
    std::map<const SimNode*, Station> stations_;
    std::map<std::pair<std::uint32_t, std::uint32_t>, Stream> streams_;
    std::deque<Message> messages_;
    std::size_t under_way_ = 0;
};

}  // namespace ulnet::sim
