// The receiving half of the small-message rate. Records tend to come in runs of one kind, portal
// and length, for which most checks need making once. A run stops at anything unusual, and leaves
// that record to `take_record`, which would do the same with all of them.

#include "lnet/arrival.hpp"

namespace ulnet::lnet {
namespace {

using lnd::Taken;
using wire::LnetType;
using wire::Record;

constexpr std::uint32_t form_bits(LnetType type, std::uint32_t flags = 0) noexcept {
    return Record::control_of(type, 0) | flags;
}

/// The records of one run.
template <std::uint32_t Form>
class Run {
public:
    static constexpr Record form{Form};

    [[gnu::always_inline]] Run(lnd::Connection& connection, const lnd::Frame& frame,
                               std::uint32_t control) noexcept
        : length{control & Record::length_mask},
          size_{Record{Form | length}.size()},
          control_{control},
          lane_{connection.lane},
          in_{frame.data + frame.position},
          end_{frame.data + frame.length} {
        const bool may_borrow = connection.lends() && connection.established();
        if (length > max_payload || (form.lent() && !may_borrow)) end_ = in_;
    }

    [[gnu::always_inline]] bool more() const noexcept {
        return static_cast<std::size_t>(end_ - in_) >= size_ &&
               wire::load_native<std::uint32_t>(in_) == control_;
    }
    [[gnu::always_inline]] void next() noexcept {
        in_ += size_;
        ++count;
    }
    const std::byte* record() const noexcept { return in_; }
    /// Where a later record is if the run lasts that long, or null.
    [[gnu::always_inline]] const std::byte* ahead() const noexcept {
        constexpr std::size_t records = 8;
        return static_cast<std::size_t>(end_ - in_) >= (records + 1) * size_ ? in_ + records * size_
                                                                             : nullptr;
    }

    /// False if the payload was lent, and is not there or no longer good.
    [[gnu::always_inline]] bool copy_to(std::byte* to) const noexcept {
        const std::byte* payload = in_ + form.body_offset();
        if constexpr (form.lent()) {
            payload = lane_->borrow(wire::load_native<std::uint64_t>(payload), length);
            if (payload == nullptr) return false;
        }
        copy_payload(to, payload, length);
        return !form.lent() || lane_->lender_alive();
    }

    [[gnu::always_inline]] void finish(Path& path, lnd::Frame& frame,
                                       LiveCounters& counters) const noexcept {
        frame.position = in_ - frame.data;
        path.received += count;
        counters.recv_count += count;
        if (wire::carries_payload(form.type())) counters.recv_length += count * length;
    }

    const std::uint32_t length;
    std::uint64_t count = 0;

private:
    const std::size_t size_;
    const std::uint32_t control_;
    driver::Lane* const lane_;
    const std::byte* in_;
    const std::byte* end_;
};

/// A copy of what a run needs of a match entry and its queue.
struct Target {
    [[gnu::always_inline]] void aim_at(const MatchEntry& entry, std::uint64_t bits) noexcept {
        match_bits = bits;
        data = entry.data;
        size = entry.size;
        user = entry.user;
        if (entry.queue == queue) return;
        leave_queue();
        queue = entry.queue;
        cursor = queue->cursor;
    }
    [[gnu::always_inline]] bool has_room() const noexcept { return cursor < queue->limit; }
    [[gnu::always_inline]] void leave_queue() const noexcept {
        if (queue != nullptr) queue->cursor = cursor;
    }

    std::uint64_t match_bits = 0, size = 0, user = 0;
    std::byte* data = nullptr;
    EventQueue* queue = nullptr;
    Event* cursor = nullptr;
};

}  // namespace

template <std::uint32_t Form>
[[gnu::noinline]] void Responder::take_requests(lnd::Connection& connection, lnd::Frame& frame,
                                                std::uint32_t control) noexcept {
    constexpr Record form{Form};
    constexpr bool get = form.type() == LnetType::get, answers = get || form.wants_ack();
    constexpr Shortcut shortcut = get ? plain_get : answers ? acked_put : plain_put;
    constexpr LnetType answer_type = get ? LnetType::reply : LnetType::ack;
    Path& path = static_cast<Path&>(*connection.link);
    Run<Form> run{connection, frame, control};
    const std::uint32_t length = run.length;
    const std::size_t answer_size = Record::fixed_size + (get ? Record::padded(length) : 0);
    if (answers &&
        ((get && length > wire::max_immediate) || !stack_.engine.open_for(path, answer_size))) {
        return;
    }
    std::byte* out = path.cursor;
    const std::byte* const last_out =
        answers ? path.frame + driver::frame_size - answer_size : nullptr;
    const std::uint8_t portal = Record{control}.portal();
    const Portals::Glance glance = stack_.portals.glance(portal);
    const Nid source = path.remote, initiator = path.peer->primary->nid;
    const InterfaceId interface { path.interface };

    // The last entry, and the end of its queue, stay in registers. Otherwise the address of every
    // store would hang on a chain of five loads.
    Target target;
    for (; run.more() && (!answers || out <= last_out); run.next()) {
        Record record = wire::read_record(run.record());
        record.control = control;
        if (target.queue == nullptr || !glance.alike(record.match_bits, target.match_bits)) {
            // Entries that are hit at random have left the nearest caches.
            if (const std::byte* later = run.ahead()) {
                glance.prefetch(wire::read_record(later).match_bits);
            }
            const MatchEntry* entry = glance(record.match_bits);
            if (entry == nullptr || (entry->shortcuts & shortcut) == 0) break;
            target.aim_at(*entry, record.match_bits);
        }
        if (std::uint64_t{record.offset} + length > target.size || !target.has_room()) break;
        std::byte* const data = target.data + record.offset;
        if (!get && !run.copy_to(data)) break;
        write_event(*target.cursor++, target.user,
                    wire::to_header(record, form.type(), false, source, any_nid), initiator,
                    interface, {record.offset, length}, Errc::ok, false);
        if constexpr (answers) {
            const Record answer{form_bits(answer_type) | length, 0, get ? 0 : record.match_bits, 0,
                                get ? record.handle : wire::read_ack_handle(run.record())};
            wire::write_record(out, answer, answer_type, false, answer_size);
            if (get) copy_payload(out + Record::fixed_size, data, length);
            out += answer_size;
        }
    }
    target.leave_queue();
    run.finish(path, frame, stack_.counters);
    if constexpr (answers) {
        path.cursor = out;
        stack_.engine.count_sent(path, run.count, get ? run.count * length : 0);
    }
}

/// Answers GETs with loans of their entries' buffers, and returns whether it took any. Their events
/// wait in one batch until the peer has copied.
[[gnu::noinline]] bool Responder::lend_replies(lnd::Connection& connection, lnd::Frame& frame,
                                               std::uint32_t control) noexcept {
    constexpr Record form{form_bits(LnetType::reply, Record::lent_flag)};
    Path& path = static_cast<Path&>(*connection.link);
    lnd::Engine& engine = stack_.engine;
    Run<form_bits(LnetType::get)> run{connection, frame, control};
    const std::uint32_t length = run.length;
    // The other half of the batches is for the application's own requests.
    const PoolStatus pool = stack_.batches.status();
    if (pool.in_use >= pool.capacity / 2 || !stack_.batches.available() ||
        !engine.open_for(path, form.size())) {
        return false;
    }
    Batch& batch = *stack_.batches.make();
    const Portals::Glance glance = stack_.portals.glance(Record{control}.portal());
    for (; run.more() && run.count < Batch::capacity && path.takes(form.size()); run.next()) {
        const Record request = wire::read_record(run.record());
        MatchEntry* entry = glance(request.match_bits);
        if (entry == nullptr || (entry->shortcuts & plain_get) == 0 ||
            std::uint64_t{request.offset} + length > entry->size ||
            (run.count == 0 ? !entry->queue->has_room() : entry->queue != batch.queue)) {
            break;
        }
        const std::byte* data = entry->data + request.offset;
        std::uint64_t loan = 0;
        if (!engine.would_lend(*path.filling, data, length) ||
            !engine.lend(path, {data, length}, loan)) {
            break;
        }
        wire::write_record(path.cursor, {form.control | length, 0, 0, 0, request.handle},
                           LnetType::reply, false, form.size());
        wire::store_native(path.cursor + form.body_offset(), loan);
        path.cursor += form.size();
        ++entry->busy;
        batch.queue = entry->queue;
        batch.entries[run.count] = entry;
        batch.users[run.count] = request.match_bits;
        batch.offsets[run.count] = request.offset;
        batch.lengths[run.count] = length;
    }
    if (run.count == 0) return stack_.batches.destroy(batch), false;

    batch.link = &path;
    batch.tag = batch.queue->tag;
    batch.type = EventType::get;
    batch.peer = path.peer->primary->nid;
    batch.source = path.remote;
    batch.via = InterfaceId{path.interface};
    batch.count = run.count;
    batch.mark_all_pending();
    batch.holds_memory = true;
    stack_.timers.start(batch, stack_.timeout_or_default(0));
    lnd::Engine::carry(path, batch);
    run.finish(path, frame, stack_.counters);
    engine.count_sent(path, run.count, run.count * length);
    return true;
}

void Responder::report(const Batch& replies) noexcept {
    for (std::size_t slot = 0; slot < replies.count; ++slot) {
        MatchEntry& entry = *replies.entries[slot];
        const std::uint32_t offset = replies.offsets[slot], length = replies.lengths[slot];
        const Record request{Record::control_of(LnetType::get, entry.portal) | length, offset,
                             replies.users[slot]};
        --entry.busy;
        report_arrival(stack_.portals, entry,
                       wire::to_header(request, LnetType::get, false, replies.source, any_nid),
                       replies.peer, replies.via, {offset, replies.status == Errc::ok ? length : 0},
                       replies.status);
    }
}

/// Takes those that are for the batch of the first.
template <std::uint32_t Form>
[[gnu::noinline]] void Responder::take_responses(lnd::Connection& connection, lnd::Frame& frame,
                                                 std::uint32_t control) noexcept {
    constexpr LnetType type = Record{Form}.type();
    Run<Form> run{connection, frame, control};
    const std::uint64_t first = wire::read_record(run.record()).handle;
    Batch* batch = awaited_batch({first, first}, type, run.length);
    if (batch == nullptr) return;
    EventQueue& queue = *batch->queue;
    const Nid peer = batch->peer;
    std::uint64_t pending = batch->pending;
    for (; run.more() && queue.has_room(); run.next()) {
        const std::uint64_t slot = wire::read_record(run.record()).handle - (first & ~slot_mask);
        if (slot >= Batch::capacity || (pending >> slot & 1) == 0 ||
            run.length > batch->lengths[slot] ||
            (type == LnetType::reply && !run.copy_to(batch->sinks[slot]))) {
            break;
        }
        pending ^= std::uint64_t{1} << slot;
        queue.add_final(batch->users[slot], peer,
                        type == LnetType::ack ? EventType::acked : EventType::replied, Errc::ok,
                        true, run.length);
    }
    run.finish(static_cast<Path&>(*connection.link), frame, stack_.counters);
    stack_.count_ended(queue, run.count);
    stack_.reporter.vacate(*batch, ~pending);
}

Taken Responder::receive_records(lnd::Connection& connection, lnd::Frame& frame) noexcept {
    constexpr std::uint32_t put = form_bits(LnetType::put), acked = put | Record::ack_flag,
                            lent = put | Record::lent_flag, get = form_bits(LnetType::get),
                            ack = form_bits(LnetType::ack), reply = form_bits(LnetType::reply),
                            lent_reply = reply | Record::lent_flag;
    while (frame.position < frame.length) {
        const std::uint32_t before = frame.position;
        if (frame.length - before < Record::fixed_size) return Taken::malformed;
        const auto control = wire::load_once<std::uint32_t>(frame.data + before);
        const std::uint32_t form = control & Record::form_mask;
        if (form == put) {
            take_requests<put>(connection, frame, control);
        } else if (form == acked) {
            take_requests<acked>(connection, frame, control);
        } else if (form == lent) {
            take_requests<lent>(connection, frame, control);
        } else if (form == get) {
            if (Record{control}.length() < connection.lend_from ||
                !lend_replies(connection, frame, control)) {
                take_requests<get>(connection, frame, control);
            }
        } else if (form == ack) {
            take_responses<ack>(connection, frame, control);
        } else if (form == reply) {
            take_responses<reply>(connection, frame, control);
        } else if (form == lent_reply) {
            take_responses<lent_reply>(connection, frame, control);
        }
        if (frame.position != before) continue;
        if (const Taken taken = take_record(connection, frame); taken != Taken::yes) return taken;
    }
    return Taken::yes;
}

}  // namespace ulnet::lnet
