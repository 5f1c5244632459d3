#include "lnet/reporter.hpp"

#include <bit>

#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using Role = Operation::Role;

/// How long a cancelled transfer may take to finish by itself, before its connection is closed.
constexpr std::uint32_t cancel_grace_ms = 1000;
/// The same for one that needs only room to post, to give up a sink that the peer has not seen.
constexpr std::uint32_t abort_grace_ms = 100;

EventType event_of(const Operation& operation) noexcept {
    if (operation.header.type != wire::LnetType::put) return EventType::replied;
    return operation.wants_receipt ? EventType::sent : EventType::acked;
}

}  // namespace

void Reporter::conclude(Operation& operation, Errc status,
                        std::span<const std::byte> reply) noexcept {
    Timers::stop(operation);
    if (std::exchange(operation.is_response, false)) {
        --static_cast<Path*>(operation.link)->responses;
    }
    // A response proves delivery, whatever became of the connection afterwards.
    if (operation.responded) status = Errc::ok;
    if (status == Errc::ok || operation.status == Errc::ok) operation.status = status;
    if (operation.status == Errc::timed_out) ++stack_.counters.timeouts;

    const bool sunk = status == Errc::ok && operation.holds_memory && operation.is_sink();
    if (sunk) {
        operation.taken = operation.length;
        ++stack_.counters.recv_count;
        stack_.counters.recv_length += operation.length;
    }
    if (operation.role == Role::probe)
        stack_.discovery.probe_ended(operation, operation.status, reply);
    if (operation.queue == nullptr) {
        if (operation.role == Role::silent && sunk) return stack_.responder.acknowledge(operation);
        return stack_.destroy(operation);
    }
    EventQueue& queue = *operation.queue;
    if (operation.role == Role::arrival) queue.expect_arrivals(1);
    // Even with room, it waits for `events`: the caller may be in the middle of starting it.
    queue.finished.push_back(operation);
}

void Reporter::conclude(Batch& batch, Errc status) noexcept {
    Timers::stop(batch);
    if (batch.link->rider == &batch) batch.link->rider = nullptr;
    if (status == Errc::ok || batch.status == Errc::ok) batch.status = status;
    if (batch.holds_replies()) batch.queue->expect_arrivals(batch.count);
    batch.queue->finished.push_back(batch);
}

void Reporter::vacate(Batch& batch, std::uint64_t slots) noexcept {
    batch.pending &= ~slots;
    if (batch.pending != 0) return;
    if (batch.link->rider == &batch) batch.link->rider = nullptr;
    stack_.batches.destroy(batch);
}

template <class Item>
void Reporter::cut_short(Item& item, Errc why, bool patiently) noexcept {
    if (item.status == Errc::ok) item.status = why;
    if (stack_.engine.withdraw(item)) return conclude(item, why);
    const bool peer_involved = item.stage != lnd::Stage::needs_sink;
    const std::uint32_t remaining = Timers::remaining_ms(item, stack_.now());
    Timers::stop(item);
    if (patiently && peer_involved) {
        return stack_.timers.start(item, std::min(remaining, cancel_grace_ms));
    }
    if (!peer_involved) stack_.timers.start(item, abort_grace_ms);
    stack_.engine.abort(item, item.status);
}

void Reporter::expire(Timed& timed) noexcept {
    const auto report_and_end = [&](auto& item) {
        if (item.status == Errc::ok && item.queue != nullptr) {
            stack_.engine.log().warning(stack_.now(), "a message %s %s has timed out",
                                        item.left ? "exchanged with" : "waiting to go to",
                                        NidText{item.peer}.c_str());
        }
        cut_short(item, Errc::timed_out, false);
    };
    if (timed.is_batch) {
        report_and_end(static_cast<Batch&>(timed));
    } else {
        report_and_end(static_cast<Operation&>(timed));
    }
}

void Reporter::cancel(EventQueue& queue, std::optional<std::uint32_t> tag) noexcept {
    if (queue.outstanding == 0) return;
    const auto wanted = [&](const auto& item) {
        return item.queue == &queue && item.status == Errc::ok && (!tag || item.tag == *tag);
    };
    // Whatever is still under way here has a timer running.
    const auto cancel_one = [&](auto& item) {
        if (wanted(item) && listed<Timed>(item)) cut_short(item, Errc::cancelled, true);
    };
    stack_.operations.for_each(cancel_one);
    stack_.courier.cancel(queue);
    stack_.batches.for_each(cancel_one);
    stack_.responses.for_each(cancel_one);
    if (!tag) stack_.portals.unlink_all(queue);
}

void Reporter::report(Operation& operation) noexcept {
    EventQueue& queue = *operation.queue;
    const bool ok = operation.status == Errc::ok;
    if (!ok && !queue.proxy) ++stack_.counters.errors;
    if (operation.role == Role::arrival) return stack_.responder.report(operation);
    queue.add_final(operation.user, operation.peer, event_of(operation), operation.status,
                    ok || operation.left, ok ? operation.taken : 0);
    stack_.count_ended(queue, 1);
    stack_.destroy(operation);
}

void Reporter::report(Batch& batch) noexcept {
    EventQueue& queue = *batch.queue;
    const bool ok = batch.status == Errc::ok;
    const Event* const first = queue.cursor;
    if (batch.holds_replies()) {
        stack_.responder.report(batch);
    } else if (ok) {
        queue.add_sent(batch);
    } else {
        for (std::uint64_t left = batch.pending; left != 0; left &= left - 1) {
            queue.add_final(batch.users[std::countr_zero(left)], batch.peer, batch.type,
                            batch.status, true, 0);
        }
    }
    const auto count = static_cast<unsigned>(queue.cursor - first);
    if (batch.status == Errc::timed_out) stack_.counters.timeouts += count;
    if (!ok && !queue.proxy) stack_.counters.errors += count;
    if (!batch.holds_replies()) stack_.count_ended(queue, count);
    stack_.batches.destroy(batch);
}

void Reporter::report_finished(EventQueue& queue) noexcept {
    while (!queue.finished.empty() && queue.room_for_finished() >= Batch::capacity) {
        lnd::Carried& carried = *take_first(queue.finished);
        if (carried.is_transfer) {
            report(static_cast<Operation&>(carried));
        } else {
            report(static_cast<Batch&>(carried));
        }
    }
    while (!queue.returned.empty() && queue.room_for_finished() > 0) {
        stack_.courier.report(queue.returned.front());
    }
    while (!queue.unlinked.empty() && queue.room_for_finished() > 0) {
        MatchEntry& entry = queue.unlinked.front();
        *queue.cursor++ = {.user = entry.user,
                           .type = EventType::unlinked,
                           .status = entry.why_unlinked,
                           .last = true,
                           .match_bits = entry.match_bits,
                           .portal = entry.portal,
                           .interface = InterfaceId::any};
        stack_.portals.destroy(entry);
    }
}

std::span<const Event> Reporter::events(EventQueue& queue) noexcept {
    if (queue.has_finished()) report_finished(queue);
    if (!queue.has_events()) return {};
    stack_.engine.wake();
    return queue.swap();
}

}  // namespace ulnet::lnet
