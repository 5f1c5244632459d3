#pragma once

#include <cstddef>
#include <cstring>

namespace ulnet {

/// Copies `length` bytes, from `Width` to twice that, as two moves that may overlap.
template <std::size_t Width>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t length) noexcept {
    std::memcpy(to, from, Width);
    std::memcpy(to + length - Width, from + length - Width, Width);
}

/// memcpy, but small payloads avoid the call, which would cost more than the rest of a message.
[[gnu::always_inline]] inline void copy_payload(std::byte* to, const std::byte* from,
                                                std::size_t length) noexcept {
    if (length - 8 <= 8) return copy_ends<8>(to, from, length);
    if (length - 16 <= 16) return copy_ends<16>(to, from, length);
    if (length - 32 <= 32) return copy_ends<32>(to, from, length);
    if (length != 0) std::memcpy(to, from, length);
}

}  // namespace ulnet
