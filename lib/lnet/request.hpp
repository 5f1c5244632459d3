#pragma once

/// \file
/// What differs between a Put and a Get, for code that takes either.

#include <span>

#include <ulnet/message.hpp>

#include "lnd/engine.hpp"

namespace ulnet::lnet {

inline std::span<const std::byte> bytes_of(const Put& put) noexcept { return put.payload; }
inline std::span<const std::byte> bytes_of(const Get& get) noexcept { return get.sink; }
inline EventType event_of(const Put& put) noexcept {
    return put.ack ? EventType::acked : EventType::sent;
}
inline EventType event_of(const Get& /*get*/) noexcept { return EventType::replied; }

/// Why the request could never work, or `ok`.
template <class Request>
[[gnu::always_inline]] inline Errc fault_in(const Request& request, lnd::Engine& engine) noexcept {
    const std::span<const std::byte> data = bytes_of(request);
    if (data.size() > max_payload) return Errc::too_large;
    if (request.target == any_nid || request.portal >= portal_count ||
        (request.portal == 0 && request.offset != 0)) {
        return Errc::invalid_argument;
    }
    return engine.usable(data.data(), data.size()) ? Errc::ok : Errc::unregistered_memory;
}

}  // namespace ulnet::lnet
