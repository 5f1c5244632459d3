#pragma once

#include <optional>
#include <span>

#include "lnet/event_queue.hpp"

namespace ulnet::lnet {

struct Stack;

/// Ends operations, by completion, deadline or cancellation, and turns them into events.
class Reporter {
public:
    explicit Reporter(Stack& stack) noexcept : stack_{stack} {}

    /// For one that the LND does not have. `reply` is the payload that answers a probe.
    void conclude(Operation& operation, Errc status,
                  std::span<const std::byte> reply = {}) noexcept;
    void conclude(Batch& batch, Errc status) noexcept;
    /// These slots, a bit for each, need no event from it. It is destroyed with its last.
    void vacate(Batch& batch, std::uint64_t slots) noexcept;
    void expire(Timed& timed) noexcept;
    /// Ends early what the queue has started: all of it, or what has this tag.
    void cancel(EventQueue& queue, std::optional<std::uint32_t> tag = {}) noexcept;

    std::span<const Event> events(EventQueue& queue) noexcept;

private:
    void report_finished(EventQueue& queue) noexcept;
    void report(Operation& operation) noexcept;
    void report(Batch& batch) noexcept;
    template <class Item>
    void cut_short(Item& item, Errc why, bool patiently) noexcept;

    Stack& stack_;
};

}  // namespace ulnet::lnet
