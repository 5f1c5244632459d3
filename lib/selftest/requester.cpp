#include "selftest/requester.hpp"

#include <random>

namespace ulnet::selftest {

namespace {

/// All of a node's requesters share a portal, and a late reply may be meant for an earlier run.
std::uint64_t first_id() {
    std::random_device random;
    return std::uniform_int_distribution<std::uint64_t>{}(random);
}

}  // namespace

Requester::Requester(std::chrono::milliseconds timeout) : timeout_{timeout}, next_id_{first_id()} {}

Errc Requester::open(Shard& shard) noexcept {
    auto queue = shard.open();
    if (!queue) return queue.error();
    shard_ = &shard;
    queue_ = std::move(*queue);
    return Errc::ok;
}

void Requester::start(Call& call) noexcept {
    call.status = Errc::ok;
    call.maybe_delivered = false;
    call.bulk_withdrawn_ = false;
    call.unfinished_ = Call::request_part;
    call.began = call.ended = shard_->now();
    unexposed_.push_back(call);
    running_.push_back(call);
}

void Requester::abort(Call& call, Errc reason) noexcept {
    if (!listed<ByDeadline>(call)) return;
    leave<ByDeadline>(call);
    call.status = reason;
    if (listed<Call>(call)) {
        leave<Call>(call);
        call.unfinished_ &= ~Call::request_part;
    }
    call.reply_entry_.unlink();
    call.bulk_entry_.unlink();
    settle(call);
}

void Requester::cancel() noexcept {
    while (!running_.empty()) abort(running_.front(), Errc::cancelled);
    queue_.cancel();
}

bool Requester::collect() noexcept {
    const auto events = queue_.events();
    if (!events.empty()) {
        const Tick now = shard_->read_clock();
        for (const Event& event : events) on_event(event, now);
    }
    while (!running_.empty() && running_.front().began + timeout_ <= shard_->now()) {
        expired_.add();
        abort(running_.front(), Errc::timed_out);
    }
    return !events.empty() || !finished_.empty();
}

bool Requester::submit() noexcept {
    if (unexposed_.empty() && unsent_.empty()) return false;
    const Tick now = shard_->read_clock();
    while (!unexposed_.empty()) {
        Call& call = unexposed_.front();
        const Errc status = expose(call);
        if (status == Errc::exhausted) break;
        if (status != Errc::ok) {
            abort(call, status);
            continue;
        }
        call.began = now;
        unexposed_.pop_front();
        unsent_.push_back(call);
        sent_.add();
    }
    offer(
        queue_, unsent_,
        [this](Call& call) {
            return Put{.target = call.target,
                       .portal = portal_of(call.procedure),
                       .timeout_ms = static_cast<std::uint32_t>(timeout_.count()),
                       .match_bits = static_cast<std::uint64_t>(call.procedure),
                       .payload = call.request.bytes,
                       .user = tagged(call, Call::request_part)};
        },
        [this](Call& call, Errc refusal) {
            call.unfinished_ &= ~Call::request_part;
            abort(call, refusal);
        });
    return true;
}

Errc Requester::expose(Call& call) noexcept {
    const Errc status =
        expose(call, Call::reply_part, field::reply_id, {.buffer = call.reply.bytes});
    if (status != Errc::ok || call.bulk.empty()) return status;
    return expose(call, Call::bulk_part, field::bulk_id,
                  {.buffer = call.bulk, .access = call.bulk_access});
}

Errc Requester::expose(Call& call, Call::Part part, Field<std::uint64_t> id, Match match) noexcept {
    if ((call.unfinished_ & part) != 0) return Errc::ok;
    match.portal = rdma_portal;
    match.match_bits = next_id_++;
    match.peer = call.target;
    match.threshold = 1;
    match.user = tagged(call, part);
    auto entry = queue_.attach(match);
    if (!entry) return entry.error();
    (part == Call::reply_part ? call.reply_entry_ : call.bulk_entry_) = std::move(*entry);
    call.request.set(id, match.match_bits);
    call.unfinished_ |= part;
    return Errc::ok;
}

void Requester::on_event(const Event& event, Tick now) noexcept {
    Call& call = object_of<Call>(event);
    const auto part = static_cast<Call::Part>(tag_of(event));
    Errc status = event.status;
    if (status != Errc::ok && status != Errc::cancelled) errors_.add();

    if (part == Call::request_part) {
        call.maybe_delivered = event.ok() || event.maybe_delivered;
    } else if (part == Call::reply_part) {
        if (event.last) call.reply_entry_.detach();
        if (event.ok()) status = on_reply(call, event);
        call.ended = now;
    } else {
        if (event.last) call.bulk_entry_.detach();
        if (event.ok() && event.length != call.bulk.size()) status = Errc::malformed;
        if (call.bulk_withdrawn_) status = Errc::ok;
        call.ended = now;
    }

    if (status != Errc::ok) abort(call, status);
    if (event.last) {
        call.unfinished_ &= ~part;
        settle(call);
    }
}

Errc Requester::on_reply(Call& call, const Event& event) noexcept {
    if (event.length != Message::size || !call.reply.is_reply(call.procedure)) {
        return Errc::malformed;
    }
    // A request that is refused gets no bulk transfer.
    if ((call.unfinished_ & Call::bulk_part) != 0 && call.reply.get(field::answer) != Answer::ok) {
        call.bulk_withdrawn_ = true;
        call.bulk_entry_.unlink();
    }
    return Errc::ok;
}

void Requester::settle(Call& call) noexcept {
    if (call.unfinished_ != 0) return;
    leave<ByDeadline>(call);
    finished_.push_back(call);
}

}  // namespace ulnet::selftest
