#pragma once

/// \file
/// How an operation travels to the shard that owns its target, and what it leaves behind.

#include <bit>
#include <cstdint>

#include <ulnet/message.hpp>
#include <ulnet/tick.hpp>

#include "base/list.hpp"

namespace ulnet::lnet {

class EventQueue;

/// Every errand travels as a Put, so that the owner can start PUTs where they lie in the ring.
/// Its `user` holds this.
struct Errand {
    enum class Kind : std::uint8_t { put, get, cancel };

    std::uint32_t ticket;  ///< Its index in the origin's pool, as is `queue`.
    std::uint16_t queue;
    std::uint8_t origin;
    Kind kind;

    static Errand of(std::uint64_t user) noexcept { return std::bit_cast<Errand>(user); }
    std::uint64_t as_user() const noexcept { return std::bit_cast<std::uint64_t>(*this); }
    std::uint32_t tag() const noexcept { return origin << 16 | queue; }
};

inline const Put& as_put(const Put& put) noexcept { return put; }

inline Put as_put(const Get& get) noexcept {
    return {get.target,     get.portal, get.exact,  get.via,  get.timeout_ms,
            get.match_bits, 0,          get.offset, get.sink, get.user};
}

/// Undoes `as_put`.
inline Get as_get(const Put& put) noexcept {
    const std::span sink{const_cast<std::byte*>(put.payload.data()), put.payload.size()};
    return {put.target,     put.portal, put.ack, put.via, put.timeout_ms,
            put.match_bits, put.offset, sink,    put.user};
}

struct Returned {
    std::uint32_t ticket, length;
    Errc status;
    bool maybe_delivered;
};

/// The origin's record of an errand. It has all that is needed to start again, should the peer
/// have moved.
struct Ticket : Hook<> {
    Ticket() noexcept {}  // NOLINT(modernize-use-equals-default): that would fill in `request`.

    std::uint64_t handle;
    EventQueue* queue;
    Tick since;
    std::uint8_t shard;
    EventType type;
    bool cancelled = false;
    Returned result;
    union {
        Put request;
    };
};

}  // namespace ulnet::lnet
