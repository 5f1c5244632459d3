#pragma once

/// \file
/// Payloads whose every byte depends on a seed and on its place.

#include <cstddef>
#include <cstdint>
#include <span>

namespace ulnet::sim {

std::span<std::byte> fill(std::span<std::byte> bytes, std::uint64_t seed);
bool holds_pattern(std::span<const std::byte> bytes, std::uint64_t seed);

}  // namespace ulnet::sim
