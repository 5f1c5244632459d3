#pragma once

/// \file
/// What LNet keeps for messages under way.

#include <array>
#include <cstdint>

#include "lnd/transfer.hpp"
#include "lnet/timers.hpp"

namespace ulnet::lnet {

class EventQueue;
struct MatchEntry;

/// A wire handle is a pool's handle, followed by a slot of a Batch or else `whole_operation`.
inline constexpr unsigned slot_bits = 8;
inline constexpr std::uint64_t slot_mask = 0xff, whole_operation = 0x80, whole_probe = 0x81;

/// Why a node pings or pushes by itself.
enum class Probe : std::uint8_t { discovery, push, recovery };

/// One message that has to wait somewhere.
struct Operation : lnd::Transfer, Timed {
    enum class Role : std::uint8_t {
        own,      ///< An application's PUT or GET.
        probe,    ///< LNet's own ping or push.
        reply,    ///< An application's GET, whose REPLY is arriving by rendezvous.
        arrival,  ///< A peer's request that an entry has taken.
        lazy,     ///< A peer's PUT that waits for an entry. Its timer's hook holds its place.
        silent,   ///< An ACK, a ping's REPLY, or a request that is being refused.
    };

    bool is_request() const noexcept { return role == Role::own || role == Role::probe; }

    std::uint64_t handle;
    Role role = Role::silent;
    Errc status = Errc::ok;  ///< While it is under way, why it is being cut short.
    bool responded = false;
    bool is_response = false;  ///< It counts in its path's `responses`.
    std::uint8_t resends = 0;
    InterfaceId via;  ///< For a peer's request, where it arrived.
    Probe probe;
    std::uint32_t tag;
    std::uint32_t taken;  ///< The length for its event.
    EventQueue* queue = nullptr;
    std::uint64_t user;
    Nid peer;  ///< For its event.

    // For a peer's request.
    MatchEntry* entry;
    std::uint32_t offset;
    Nid hop;
    wire::LnetHeader request;
    lnd::Block* copy;  ///< A lazy message's payload.
};

/// Messages of one kind for one peer that went straight into one frame, and share its fate. They
/// are the application's requests, or lent replies to the peer's.
struct Batch : lnd::Carried, Timed {
    static constexpr unsigned capacity = 64;

    Batch() noexcept { is_batch = true; }

    bool holds_replies() const noexcept { return type == EventType::get; }
    /// Every slot so far is to have an event. There must be one.
    void mark_all_pending() noexcept { pending = ~std::uint64_t{0} >> (capacity - count); }

    std::uint64_t handle;
    EventQueue* queue;
    Nid peer;
    std::uint64_t manner;       ///< What its requests have in common.
    std::uint64_t pending = 0;  ///< A bit for each slot that has not had its event.
    std::uint32_t tag;
    EventType type;
    Errc status = Errc::ok;
    std::uint8_t count = 0;
    std::array<std::uint64_t, capacity> users;  ///< For replies, the requests' match bits.
    std::array<std::uint32_t, capacity> lengths;
    std::array<std::byte*, capacity> sinks;

    // For replies.
    Nid source;
    InterfaceId via;
    std::array<std::uint32_t, capacity> offsets;
    std::array<MatchEntry*, capacity> entries;
};

}  // namespace ulnet::lnet
