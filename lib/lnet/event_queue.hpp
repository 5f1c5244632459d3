#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <ulnet/message.hpp>

#include "lnet/match_entry.hpp"
#include "lnet/operation.hpp"
#include "lnet/ticket.hpp"

namespace ulnet::lnet {

struct Closing;

/// Two buffers of events: the application reads one while the other fills.
class EventQueue : public Hook<Closing> {
public:
    /// Arriving messages wait once this many events are unread.
    static constexpr unsigned arrival_room = 256;

    EventQueue() noexcept { start(events_.data()); }

    bool has_room() const noexcept { return cursor < limit; }
    /// Counts arrivals whose events are still to be made as unread, or peers could fill the
    /// shard's pools with one queue's.
    void expect_arrivals(std::ptrdiff_t count) noexcept {
        limit -= std::clamp<std::ptrdiff_t>(limit - cursor, 0, count);
    }
    /// What has finished may also use the half that arrivals cannot, so it is never starved.
    unsigned room_for_finished() const noexcept { return first_ + capacity - cursor; }
    bool has_finished() const noexcept {
        return !finished.empty() || !returned.empty() || !unlinked.empty();
    }
    bool has_events() const noexcept { return cursor != first_; }

    std::span<const Event> swap() noexcept {
        const std::span<const Event> filled{first_, cursor};
        start(first_ == events_.data() ? &events_[capacity] : events_.data());
        return filled;
    }

    /// The event of one of the application's own operations.
    [[gnu::always_inline]] void add_final(std::uint64_t user, Nid peer, EventType type, Errc status,
                                          bool maybe_delivered, std::uint32_t length) noexcept {
        write_final(*cursor++, user, peer, type, status, maybe_delivered, length);
    }
    /// The events of a batch of PUTs whose frame has completed.
    void add_sent(const Batch& batch) noexcept {
        Event* const out = cursor;
        const Nid peer = batch.peer;
        const std::size_t count = batch.count;
        for (std::size_t i = 0; i < count; ++i) {
            write_final(out[i], batch.users[i], peer, EventType::sent, Errc::ok, true,
                        batch.lengths[i]);
        }
        cursor = out + count;
    }

    Event* cursor;
    Event* limit;
    std::uint64_t handle;
    /// Operations and entries that have yet to give their last event.
    std::uint32_t outstanding = 0;
    /// Given to the operations that start now, so that they can be cancelled apart from others.
    std::uint32_t tag = 0;
    /// It stands in for the queues of other shards, which have counted its operations already.
    bool proxy = false;
    List<lnd::Carried> finished;  ///< Operations and batches whose events are still to be made.
    List<Ticket> returned;
    List<MatchEntry> unlinked;

private:
    static constexpr unsigned capacity = 2 * arrival_room;

    [[gnu::always_inline]] static void write_final(Event& event, std::uint64_t user, Nid peer,
                                                   EventType type, Errc status,
                                                   bool maybe_delivered,
                                                   std::uint32_t length) noexcept {
        event.user = user;
        event.peer = peer;
        event.type = type;
        event.status = status;
        event.last = true;
        event.maybe_delivered = maybe_delivered;
        event.length = length;
    }

    void start(Event* buffer) noexcept {
        first_ = cursor = buffer;
        limit = buffer + arrival_room;
    }

    Event* first_;
    union {  // Left as it is: an Event has default values, and most slots are never used.
        std::array<Event, 2 * capacity> events_;
    };
};

}  // namespace ulnet::lnet
