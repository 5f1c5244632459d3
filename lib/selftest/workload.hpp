#pragma once

/// \file
/// What a test may ask for, and the data that it moves.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <ulnet/selftest.hpp>

namespace ulnet::selftest {

/// A bulk workload from its numbers on the wire, if a kernel could safely be asked for it.
std::optional<Workload> bulk_workload(std::uint32_t operation, std::uint64_t length,
                                      std::uint32_t check) noexcept;

/// LNet takes a time-out as 32 bits of milliseconds, of which 0 means its default.
Result<> validate_timeout(std::chrono::milliseconds timeout);

/// Memory filled with the full pattern, which satisfies every check at any alignment.
Result<Buffer> allocate_pattern(Node& node, std::size_t bytes);

/// Spoils the words that `check` reads, so that an earlier transfer's data cannot pass.
void poison(std::span<std::byte> sink, Check check) noexcept;

/// `swapped`: the sender has the other byte order.
bool holds_pattern(std::span<const std::byte> sink, Check check, bool swapped) noexcept;

}  // namespace ulnet::selftest
