#pragma once

#include <span>

#include "lnd/connection.hpp"

namespace ulnet::lnd {

enum class Direction : std::uint8_t { in, out };

/// Logs a frame, a line for each message in it.
[[gnu::cold]] void trace_frame(const Connection& connection, Direction direction,
                               std::span<const std::byte> frame) noexcept;

}  // namespace ulnet::lnd
