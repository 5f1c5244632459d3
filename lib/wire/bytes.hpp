#pragma once

/// \file
/// Unaligned integers in either byte order.

#include <bit>
#include <concepts>
#include <cstddef>
#include <cstring>

#include <boost/endian/conversion.hpp>

namespace ulnet::wire {

inline constexpr std::endian foreign_order =
    std::endian::native == std::endian::little ? std::endian::big : std::endian::little;

template <std::integral T>
inline T load(const std::byte* in, std::endian order) noexcept {
    T value;
    std::memcpy(&value, in, sizeof value);
    return order == std::endian::native ? value : boost::endian::endian_reverse(value);
}

template <std::integral T>
inline void store(std::byte* out, T value, std::endian order) noexcept {
    if (order != std::endian::native) value = boost::endian::endian_reverse(value);
    std::memcpy(out, &value, sizeof value);
}

}  // namespace ulnet::wire
