#pragma once

/// \file
/// Quantities as people type and read them.

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include <ulnet/error.hpp>

namespace ulnet::app {

/// Reads a whole number from `least` to `most`. It may end in K, M or G (also as `k` or `KiB`),
/// which are powers of 1024. `what` names it in the error.
Result<std::uint64_t> parse_size(std::string_view what, std::string_view text, std::uint64_t least,
                                 std::uint64_t most);
/// The same, with powers of 1000.
Result<std::uint64_t> parse_count(std::string_view what, std::string_view text, std::uint64_t least,
                                  std::uint64_t most);
/// Reads a time from `least` to `most` seconds, such as `2` or `0.25`.
Result<std::chrono::nanoseconds> parse_seconds(std::string_view what, std::string_view text,
                                               double least, double most);

/// Exact, and readable by `parse_size`: `3977`, `64K`.
std::string format_size(std::uint64_t bytes);
/// Three figures and a power of 1000: `104 M`, or with the unit `B/s`, `36.2 GB/s`.
std::string format_scaled(double value, std::string_view unit = "");
/// Three figures: `98 ns`, `1.25 ms`.
std::string format_time(double nanoseconds);

}  // namespace ulnet::app
