#pragma once

#include <span>

#include <ulnet/message.hpp>

namespace ulnet::lnet {

class EventQueue;
struct Stack;

/// Takes a prefix of the burst. Each message goes straight into a packed frame if it can, as one
/// slot of a Batch, and otherwise to the Initiator.
Accepted start_burst(Stack& stack, EventQueue& queue, std::span<const Put> burst) noexcept;
Accepted start_burst(Stack& stack, EventQueue& queue, std::span<const Get> burst) noexcept;

}  // namespace ulnet::lnet
