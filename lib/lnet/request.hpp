#pragma once

/// \file
/// What differs between a Put and a Get, for code that takes either.

#include <span>

#include <ulnet/message.hpp>

namespace ulnet::lnet {

inline std::span<const std::byte> bytes_of(const Put& put) noexcept { return put.payload; }
inline std::span<const std::byte> bytes_of(const Get& get) noexcept { return get.sink; }
inline EventType event_of(const Put& put) noexcept {
    return put.ack ? EventType::acked : EventType::sent;
}
inline EventType event_of(const Get& /*get*/) noexcept { return EventType::replied; }

}  // namespace ulnet::lnet
