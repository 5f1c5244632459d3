#pragma once

#include <deque>
#include <vector>

#include "runtime/host.hpp"
#include "runtime/wiring.hpp"

namespace ulnet::runtime {

/// Takes management's orders to the shards, in order. What a ring cannot take yet waits here.
class Postman {
public:
    Postman(Wiring& wiring, Host& host)
        : wiring_{wiring}, host_{host}, waiting_(wiring.shard_count()) {}

    unsigned shard_count() const noexcept { return waiting_.size(); }
    void send(unsigned shard, const Order& order) {
        waiting_[shard].push_back(order);
        if (waiting_[shard].size() == 1 && !batching_) deliver();
    }
    void broadcast(const Order& order) {
        for (unsigned shard = 0; shard < shard_count(); ++shard) send(shard, order);
    }

    /// Until the next `deliver`, orders wait, so that each shard is woken once for all of them.
    void begin_batch() noexcept { batching_ = true; }
    /// Returns whether any were delivered.
    bool deliver() {
        batching_ = false;
        bool any = false;
        for (unsigned shard = 0; shard < shard_count(); ++shard) {
            std::deque<Order>& waiting = waiting_[shard];
            const std::size_t before = waiting.size();
            while (!waiting.empty() && wiring_.shard(shard).orders.push(waiting.front()))
                waiting.pop_front();
            if (waiting.size() == before) continue;
            any = true;
            if (wiring_.shard(shard).mailbox.ring(Mailbox::management)) host_.wake_shard(shard);
        }
        return any;
    }
    bool has_waiting() const noexcept {
        return std::ranges::any_of(waiting_, [](const auto& waiting) { return !waiting.empty(); });
    }

private:
    Wiring& wiring_;
    Host& host_;
    bool batching_ = false;
    std::vector<std::deque<Order>> waiting_;
};

}  // namespace ulnet::runtime
