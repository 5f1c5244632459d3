#pragma once

/// \file
/// The things that wait in the LND's queues.

#include <array>
#include <bit>
#include <cstdint>

#include <ulnet/driver.hpp>
#include <ulnet/tick.hpp>

#include "base/list.hpp"
#include "wire/message.hpp"

namespace ulnet::lnd {

struct Connection;
struct Link;

/// Room for a copy of part of a frame.
struct Block {
    std::uint64_t handle;
    Block* next = nullptr;
    std::array<std::byte, driver::frame_size> bytes;
};

/// Each reason to wait has its own queue.
enum class Stage : std::uint8_t {
    idle,             ///< Not the LND's.
    backlog,          ///< On its link, for a connection with a credit.
    offered,          ///< A peer's request, for LNet's answer.
    needs_sink,       ///< On its connection, for a memory window.
    needs_slot,       ///< On its connection, for room to post its next step.
    awaits_peer,      ///< For the peer's part of a rendezvous.
    revoking,         ///< For the device to close its sink.
    in_flight,        ///< For its frame to complete.
    awaits_response,  ///< On its link, for an ACK or a REPLY.
};

/// Something whose fate follows a frame's.
struct Carried : Hook<> {
    Link* link;
    Connection* connection;
    std::uint32_t frame;
    Stage stage = Stage::idle;
    bool is_transfer = false;
    /// The device or the peer may touch the caller's memory, so only closing can cut it short.
    bool holds_memory = false;
    /// The peer may have seen it.
    bool left = false;
};

/// One LNet message on its way out, or the local half of a peer's rendezvous.
struct Transfer : Carried {
    enum class Kind : std::uint8_t { outgoing, incoming_put, incoming_get };
    /// What is to be posted next, or at `awaits_peer` what was posted last.
    enum class Step : std::uint8_t {
        put_req,
        put_ack,
        put_nak,
        put_done,
        get_req,
        get_done,
        revoke
    };

    Transfer() noexcept { is_transfer = true; }

    bool is_sink() const noexcept {
        return kind == Kind::incoming_put ||
               (kind == Kind::outgoing && header.type == wire::LnetType::get);
    }

    /// Makes one that has finished ready to be sent.
    void recycle() noexcept {
        kind = Kind::outgoing;
        holds_memory = left = false;
        failure = Errc::ok;
    }

    Kind kind = Kind::outgoing;
    bool expects_response = false;  ///< It ends with an ACK or a REPLY, and not when it is sent.
    bool wants_receipt = false;     ///< It ends when its frame completes, and not when posted.
    bool exact = false;             ///< A GET that its target will fill.
    bool granted = false;
    bool is_get_req = false;  ///< It is counted in the engine's `get_reqs_`.
    Errc failure = Errc::ok;
    Step step;
    std::uint32_t length;  ///< Of `data`. Once a sink has been written, how much of it.
    std::byte* data;       ///< The payload, or the sink.
    wire::LnetHeader header;

    // For a rendezvous.
    std::uint64_t cookie, peer_cookie;
    Tick since;
    std::byte* bounce = nullptr;  ///< Stands in for a small `data` that is not registered.
    driver::Grant grant;
    wire::Descriptor peer_sink;
    std::array<std::byte, wire::fragment_size> only_fragment;
    std::uint32_t next_fragment, written;
    Block* fragments = nullptr;  ///< If there are several.
};

}  // namespace ulnet::lnd
