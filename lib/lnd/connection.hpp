#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <utility>

#include <boost/circular_buffer.hpp>

#include "lnd/transfer.hpp"

namespace ulnet::lnd {

struct Adopted;
struct OnLink;
struct OnShard;
struct Scheduled;
struct Filling;
struct Stalled;
struct Telling;

/// What the handshake settled, with the local tunables that apply to it.
struct Terms {
    std::uint16_t version = wire::version_2;
    std::uint16_t depth = 0;
    std::uint16_t max_fragments = 0;
    std::uint16_t high_water = 0;
    std::uint16_t send_limit = 0;
    std::uint32_t features = 0;  ///< Chosen by the dialler, or on offer from the listener.
    std::uint32_t max_retransmits = 0;
    std::uint64_t remote_stamp = 0;
    Tick timeout{}, keepalive{};
};

/// A received frame that has not been released.
struct Frame {
    const std::byte* data;
    std::uint32_t length;
    std::uint32_t buffer;
    std::uint32_t position = 0;  ///< Of the next record, if it is packed.
};

/// Tells how long something has stood still, from looks taken now and then.
class Standstill {
public:
    Tick observe(bool waiting, std::uint64_t progress, Tick now) noexcept {
        if (!waiting || !waiting_ || progress != progress_) since_ = now;
        waiting_ = waiting;
        progress_ = progress;
        return now - since_;
    }

private:
    Tick since_{};
    std::uint64_t progress_ = 0;
    bool waiting_ = false;
};

/// Made and destroyed by management. It is its shard's from `adopt` until `released`.
struct Connection : Hook<OnLink>, Hook<Adopted>, Hook<OnShard>, Hook<Stalled>, Hook<Telling> {
    static constexpr std::uint32_t never = std::numeric_limits<std::uint32_t>::max();

    driver::Lane* lane = nullptr;
    Link* link = nullptr;
    ConnectionState state = ConnectionState::connecting;
    std::uint8_t device = 0;
    bool packed = false;
    bool delivers = true;  ///< Frames that arrive are handled, even while it closes.
    bool lane_full = false;
    bool traced = false;
    bool answers_at_once = false;  ///< Its last frame was sent by `send_now`.
    bool withholding = false;      ///< It returns no credits, because of a fault rule.
    bool evicting = false;         ///< It returns no credits, so that it can close without loss.
    bool must_agree = false;       ///< The dialler has yet to name the features that it chose.
    bool keepalive_due = false;
    bool retiring = false;  ///< It closes once it is idle.
    bool hurried = false;   ///< Once drained, it does not wait for room for what it brought.
    std::uint32_t lend_from = never;

    // Flow control: C, R and O of the protocol.
    std::uint32_t credits = 0, reserved = 0, owed = 0;
    std::uint32_t offers_held = 0;  ///< PUT_REQs that LNet has not answered.
    std::uint32_t serving = 0;      ///< The peer's rendezvous requests that have not finished.
    std::uint64_t frames_sent = 0, frames_completed = 0, frames_received = 0;
    std::uint64_t requests_sent = 0;
    std::array<std::uint64_t, 2> last_noops{};  ///< Their frame numbers, the older first.
    Terms terms;

    List<Carried> in_flight;
    List<Transfer> answers, sinks, offered, rendezvous, revoking;
    List<Carried> orphans;  ///< Those whose response may be lost with this connection.
    boost::circular_buffer<Frame> held;
    std::uint64_t next_cookie = 1;

    // Fixed before it is adopted.
    std::uint64_t id = 0;
    std::uint8_t interface = 0;
    Nid local, remote;
    std::uint64_t local_stamp = 0;
    bool dialled = false;
    driver::Traits traits;
    void* attempt = nullptr;  ///< Management's own.

    Errc why_closed = Errc::ok;
    bool drained = false;
    std::uint8_t untold = 0;  ///< Notices that management is owed, a bit for each kind.
    Standstill sends, credit_wait, silence, traffic, hold;

    bool established() const noexcept { return state == ConnectionState::established; }
    bool version_1() const noexcept { return terms.version == wire::version_1; }
    bool lends() const noexcept { return lend_from != never; }
    /// For the work that was under way when it closed.
    Errc failure() const noexcept {
        return why_closed == Errc::cancelled ? Errc::disconnected : why_closed;
    }
    std::uint32_t uncompleted() const noexcept { return frames_sent - frames_completed; }

    /// In version 1 the last credit is kept for a NOOP.
    bool has_credit() const noexcept { return credits > (version_1() ? 1U : 0U); }
    bool can_request() const noexcept {
        return has_credit() && uncompleted() < terms.send_limit && !lane_full;
    }
    /// Where a frame completes only once the peer has handled it, answers must never wait for
    /// completions, or two stalled peers would wait for each other.
    bool can_post() const noexcept {
        return !lane_full && (traits.lends || uncompleted() < 2U * terms.depth + 2);
    }

    bool keeps_credits() const noexcept { return withholding || evicting; }
    /// For the frame that is about to go.
    std::uint8_t return_credits() noexcept { return keeps_credits() ? 0 : std::exchange(owed, 0); }

    bool wants_noop() const noexcept {
        if (keepalive_due) return true;
        if (owed == 0 || keeps_credits()) return false;
        // Requests that wait on a lazy portal can leave the peer without credits below the mark.
        return owed >= terms.high_water || (!version_1() && owed + offers_held >= terms.depth);
    }
    bool idle() const noexcept {
        return uncompleted() == 0 && held.empty() && answers.empty() && sinks.empty() &&
               rendezvous.empty() && revoking.empty();
    }
};

/// One local interface talking to one remote NID, as a shard sees it. Messages wait here, not on
/// a connection, so they are spread over all that come up, and outlive any that goes down.
struct Link : Hook<Scheduled>, Hook<Filling>, Hook<Telling> {
    // The packed frame that is open, if `filling` is set.
    Connection* filling = nullptr;
    std::byte* frame = nullptr;
    std::byte* cursor = nullptr;
    Carried* rider = nullptr;  ///< LNet's own. Cleared once nothing more may join it.
    std::uint32_t lent_bytes = 0;

    std::uint32_t backlog_size = 0;
    List<Transfer> backlog;
    List<Carried> awaiting;
    /// Those established. The first has the open frame, or else the next turn.
    List<Connection, OnLink> connections;

    Nid local, remote;
    std::uint8_t interface = 0;
    bool dialling = false;
    bool delayed = false;
    bool misplaced = false;  ///< Its peer has moved to another shard.
    Waiting waiting = Waiting::nothing;
    std::uint32_t retries = 0;
    List<Connection, Adopted> adopted;  ///< In any state.
    std::uint64_t remote_stamp = 0;
    Tick misplaced_since{};
    std::uint64_t sent = 0, received = 0;

    bool connected() const noexcept { return !connections.empty(); }
    std::uint32_t room() const noexcept { return frame + driver::frame_size - cursor; }
    /// Whether a frame is open, and is to take `bytes` more. One that has lent much is sent, so
    /// that the peer can copy while more are made.
    bool takes(std::uint32_t bytes) const noexcept {
        return filling != nullptr && room() >= bytes && lent_bytes < 256 * 1024;
    }
    /// Payloads shorter than this are copied into a frame, and never lent.
    std::uint32_t copy_limit() const noexcept {
        return std::min<std::uint32_t>(connected() ? connections.front().lend_from : 0,
                                       wire::max_immediate + 1);
    }
    /// The same for an acknowledged PUT, or a REPLY in no batch: lent, each needs a descriptor.
    std::uint32_t answered_copy_limit() const noexcept { return std::max(copy_limit(), 512U); }
    bool unused() const noexcept {
        return adopted.empty() && !dialling && backlog.empty() && awaiting.empty();
    }
    /// Work that it has taken on and not finished.
    std::uint32_t load() const noexcept {
        std::uint32_t total = backlog_size;
        for (const Connection& each : connections) {
            total += each.uncompleted() + each.terms.depth - each.reserved;
        }
        return total;
    }
};

}  // namespace ulnet::lnd
