#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include <ulnet/message.hpp>

#include "base/list.hpp"

namespace ulnet::lnet {

class EventQueue;

/// The part of an entry's buffer that one request takes.
struct Claim {
    std::uint32_t offset;
    std::uint32_t length;
};

/// Kinds of request that an entry may be able to take with no check but that of its bounds.
enum Shortcut : std::uint8_t { plain_put = 1, acked_put = 2, plain_get = 4 };

/// A match entry with its memory descriptor. All that a plain match reads is in one cache line.
struct MatchEntry : Hook<> {
    std::uint64_t match_bits;
    std::byte* data;
    EventQueue* queue;
    std::uint64_t user;
    std::uint32_t size;
    std::uint8_t portal;
    std::uint8_t shortcuts;  ///< A bit for each Shortcut that it can take.
    Access access;
    bool open;   ///< To every NID and PID.
    bool plain;  ///< Requests name their offset, and none can exhaust it.
    bool manage_remote, truncate, ack, auto_unlink;
    bool unlinking = false;  ///< It goes with the event of the last request that is under way.

    std::uint64_t handle;
    std::uint64_t ignore_bits;
    Nid peer;
    std::int64_t order;
    std::uint32_t pid;
    std::uint32_t local_offset = 0;
    std::uint32_t max_size;
    std::int32_t threshold;
    Errc why_unlinked = Errc::ok;
    std::uint32_t busy = 0;  ///< Requests whose events are still to come.

    bool serves(Access operation) const noexcept {
        return (static_cast<unsigned>(access) & static_cast<unsigned>(operation)) != 0;
    }
    bool exhausted() const noexcept {
        return threshold == 0 || (max_size != 0 && max_size > size - local_offset);
    }

    /// Nothing if the request must be dropped.
    [[gnu::always_inline]] std::optional<Claim> fit(std::uint32_t offset,
                                                    std::uint32_t length) const noexcept {
        if (!manage_remote) offset = local_offset;
        if (offset > size) return std::nullopt;
        std::uint32_t room = std::min<std::uint32_t>(size - offset, max_payload);
        if (!plain && max_size != 0) room = std::min(room, max_size);
        if (length <= room) return Claim{offset, length};
        return truncate ? std::optional{Claim{offset, room}} : std::nullopt;
    }
};

}  // namespace ulnet::lnet
