#pragma once

#include <span>

#include "lnet/event_queue.hpp"

namespace ulnet::lnet {

struct Stack;

/// Sends operations to the shard that owns their target, and makes events of what comes back.
class Courier {
public:
    explicit Courier(Stack& stack) noexcept : stack_{stack} {}

    /// Returns how many of the leading requests, all for one target, have gone.
    template <class Request>
    std::size_t forward(unsigned shard, EventQueue& queue, std::span<const Request> burst) noexcept;
    /// If this is true, the operation has gone and is destroyed.
    bool forward(unsigned shard, Operation& operation) noexcept;
    void take_back(std::span<const Returned> results) noexcept;
    void cancel(const EventQueue& queue) noexcept;
    /// For a ticket that has come back. Its queue must have room.
    void report(Ticket& ticket) noexcept;

private:
    void report_now(Ticket& ticket, const Returned& result) noexcept;
    bool start_again(Ticket& ticket) noexcept;

    Stack& stack_;
};

}  // namespace ulnet::lnet
