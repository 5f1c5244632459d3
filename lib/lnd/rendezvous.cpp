// Transfers too large for a frame. The sink's owner grants it, and the data's owner writes.
//
//     PUT   source: PUT_REQ ->        <- PUT_ACK or PUT_NAK        write, PUT_DONE ->
//     GET   sink:   GET_REQ ->        <- write, GET_DONE

#include <algorithm>
#include <cerrno>
#include <utility>

#include "lnd/engine.hpp"

namespace ulnet::lnd {
namespace {

using Step = Transfer::Step;

std::int32_t wire_status(Errc failure) noexcept {
    switch (failure) {
        case Errc::no_match:
            return -ENODATA;
        case Errc::too_many_fragments:
            return -EMSGSIZE;
        case Errc::malformed:
            return -EPROTO;
        default:
            return -EFAULT;
    }
}

Errc failure_of(std::int32_t status) noexcept {
    if (status >= 0) return Errc::ok;
    if (status == -EMSGSIZE) return Errc::too_many_fragments;
    return status == -ENODATA ? Errc::no_match : Errc::remote_error;
}

/// The step of ours that a message answers.
Step answered_by(wire::Type type) noexcept {
    if (type == wire::Type::put_done) return Step::put_ack;
    return type == wire::Type::get_done ? Step::get_req : Step::put_req;
}

std::uint64_t total_length(const wire::Descriptor& sink) noexcept {
    std::uint64_t total = 0;
    for (std::uint32_t i = 0; i < sink.count; ++i) total += sink[i].length;
    return total;
}

}  // namespace

void Engine::enqueue(Transfer& transfer, Stage stage, Step step) noexcept {
    Connection& connection = *transfer.connection;
    leave<void>(transfer);
    transfer.stage = stage;
    transfer.step = step;
    transfer.since = now_;
    if (stage == Stage::awaits_peer) return connection.rendezvous.push_back(transfer);
    (stage == Stage::needs_sink ? connection.sinks : connection.answers).push_back(transfer);
}

void Engine::keep_sink(Transfer& transfer, const wire::Descriptor& sink) noexcept {
    std::byte* copy = transfer.only_fragment.data();
    if (sink.count > 1) {
        transfer.fragments = blocks_.make();
        copy = transfer.fragments->bytes.data();
    }
    std::memcpy(copy, sink.entries, sink.count * wire::fragment_size);
    transfer.peer_sink = {sink.key, sink.count, copy, sink.order};
}

Taken Engine::take_request(Connection& connection, const wire::Message& message) noexcept {
    if (!connection.established()) return Taken::yes;
    const bool get = message.type == wire::Type::get_req;
    if (connection.owed + connection.offers_held >= connection.terms.depth) return Taken::malformed;
    // A peer that ignores its reserved credits gets no more than its share of descriptors.
    if (connection.serving >= 4U * connection.terms.depth) return Taken::later;
    if (get && message.descriptor.count > 1 && !blocks_.available()) return Taken::later;
    Transfer* transfer = upper_.make_transfer(*connection.link, message.lnet);
    if (transfer == nullptr) return Taken::later;

    transfer->kind = get ? Transfer::Kind::incoming_get : Transfer::Kind::incoming_put;
    transfer->link = connection.link;
    transfer->connection = &connection;
    transfer->header = message.lnet;
    transfer->peer_cookie = message.cookie;
    transfer->holds_memory = true;
    transfer->stage = Stage::offered;
    if (get) keep_sink(*transfer, message.descriptor);
    connection.offered.push_back(*transfer);
    ++connection.offers_held;
    ++connection.serving;
    return upper_.requested(*transfer);
}

void Engine::answer(Transfer& transfer, std::byte* data, std::uint32_t length,
                    Errc refusal) noexcept {
    assert(transfer.stage == Stage::offered);
    Connection& connection = *transfer.connection;
    transfer.data = data;
    transfer.length = length;
    transfer.failure = refusal;
    --connection.offers_held;
    if (transfer.kind == Transfer::Kind::incoming_get) {
        ++connection.owed;
        begin_writing(transfer);
    } else if (length == 0) {
        ++connection.owed;
        enqueue(transfer, Stage::needs_slot, Step::put_nak);
    } else {
        // Its credit goes back when its PUT_DONE has come.
        transfer.cookie = connection.next_cookie++;
        enqueue(transfer, Stage::needs_sink, Step::put_ack);
    }
    schedule_if_needed(connection);
}

Taken Engine::take_answer(Connection& connection, const wire::Message& message) noexcept {
    if (connection.drained) return Taken::yes;  // Its transfer has failed already.
    const auto found =
        std::find_if(connection.rendezvous.begin(), connection.rendezvous.end(),
                     [&](const Transfer& each) { return each.cookie == message.cookie; });
    if (found == connection.rendezvous.end() || found->step != answered_by(message.type)) {
        return Taken::malformed;
    }
    Transfer& transfer = *found;
    if (message.type == wire::Type::put_ack) {
        if (message.descriptor.count > 1 && !blocks_.available()) return Taken::later;
        ++connection.reserved;
        keep_sink(transfer, message.descriptor);
        transfer.peer_cookie = message.sink_cookie;
        begin_writing(transfer);
        return Taken::yes;
    }
    if (message.type == wire::Type::put_nak) {
        ++connection.reserved;
        finish(transfer, failure_of(message.status));
        return Taken::yes;
    }
    const bool get = message.type == wire::Type::get_done;
    if (message.status >= 0) {
        const auto written = static_cast<std::uint32_t>(message.status);
        if (get ? written > transfer.length : written != transfer.length) return Taken::malformed;
        transfer.length = written;
    }
    transfer.failure = failure_of(message.status);
    transfer.expects_response = false;
    finish_sink(transfer);
    if (get) {
        ++connection.reserved;
    } else {
        owe_credit(connection);
    }
    return Taken::yes;
}

void Engine::begin_writing(Transfer& transfer) noexcept {
    const bool put = transfer.kind == Transfer::Kind::outgoing;
    const std::uint64_t room = total_length(transfer.peer_sink);
    if (transfer.failure == Errc::ok) {
        // A PUT's sink says how much is wanted; a GET's must hold what was matched.
        if (put ? room > transfer.length : room < transfer.length) {
            transfer.failure = Errc::malformed;
        } else if (transfer.peer_sink.count > transfer.connection->terms.max_fragments) {
            transfer.failure = Errc::too_many_fragments;
        } else if (put) {
            transfer.length = room;
        }
    }
    transfer.next_fragment = transfer.written = 0;
    enqueue(transfer, Stage::needs_slot, put ? Step::put_done : Step::get_done);
}

/// The transfer's outcome is known. It is reported once the peer can no longer write.
void Engine::finish_sink(Transfer& transfer) noexcept {
    enqueue(transfer, Stage::needs_slot, Step::revoke);
}

void Engine::post_rendezvous_steps(Connection& connection) noexcept {
    // Answers first and apart: they free the peer's windows, so they must not wait for ours.
    while (!connection.answers.empty() && post_answer(connection, connection.answers.front())) {
    }
    while (!connection.sinks.empty() && post_sink(connection, connection.sinks.front())) {
    }
    while (!connection.answers.empty() && post_answer(connection, connection.answers.front())) {
    }
}

/// Nothing, with `failure` set, if it is not registered; without, if there is no bounce space.
std::optional<driver::Memory> Engine::device_memory(Connection& connection,
                                                    Transfer& transfer) noexcept {
    std::byte* data = transfer.bounce != nullptr ? transfer.bounce : transfer.data;
    if (const auto region = regions_.find(data, transfer.length, region_hint_)) {
        return driver::Memory{data, transfer.length, regions_.keys(*region)[connection.device]};
    }
    if (transfer.length > wire::max_immediate || transfer.bounce != nullptr) {
        transfer.failure = Errc::unregistered_memory;
        return std::nullopt;
    }
    // The last is for writing from: a write that waits holds up the revocations that free sinks.
    if (std::popcount(free_bounces_) <= (transfer.is_sink() ? 1 : 0)) {
        starved_ = true;
        return std::nullopt;
    }
    transfer.bounce = &bounce_[std::countr_zero(free_bounces_) * driver::frame_size];
    free_bounces_ &= free_bounces_ - 1;
    std::memcpy(transfer.bounce, transfer.data, transfer.length);
    return device_memory(connection, transfer);
}

bool Engine::post_sink(Connection& connection, Transfer& transfer) noexcept {
    make_way(connection);
    if (!transfer.granted) {
        const auto memory = device_memory(connection, transfer);
        if (!memory) {
            if (transfer.failure == Errc::ok) return false;
            abort(transfer, transfer.failure);
            return true;
        }
        if (!accepted(connection, connection.lane->grant(*memory, transfer.grant))) return false;
        transfer.granted = true;
        ++progress_;
    }
    const bool get = transfer.step == Step::get_req;
    std::array<std::byte, wire::fragment_size> fragment;
    wire::Message message{
        .type = get ? wire::Type::get_req : wire::Type::put_ack,
        .lnet = transfer.header,
        .cookie = get ? transfer.cookie : transfer.peer_cookie,
        .sink_cookie = transfer.cookie,
        .descriptor = wire::Descriptor::single(
            transfer.grant.sink.key, {transfer.length, transfer.grant.sink.address}, fragment)};
    if (!post(connection, message)) return false;
    transfer.left = true;
    enqueue(transfer, Stage::awaits_peer, transfer.step);
    return true;
}

bool Engine::post_writes(Connection& connection, Transfer& transfer) noexcept {
    if (transfer.failure != Errc::ok || transfer.written == transfer.length) return true;
    const auto memory = device_memory(connection, transfer);
    if (!memory) return transfer.failure != Errc::ok;
    for (; transfer.written < transfer.length; ++transfer.next_fragment) {
        const wire::Fragment fragment = transfer.peer_sink[transfer.next_fragment];
        const std::uint32_t length = std::min(fragment.length, transfer.length - transfer.written);
        if (length == 0) continue;
        const driver::Memory source{memory->data + transfer.written, length, memory->key};
        const driver::Sink sink{fragment.address, transfer.peer_sink.key};
        if (!accepted(connection, connection.lane->write(source, sink))) return false;
        transfer.written += length;
        ++progress_;
    }
    return true;
}

bool Engine::post_answer(Connection& connection, Transfer& transfer) noexcept {
    make_way(connection);
    if (transfer.step == Step::revoke) {
        const driver::Posted posted =
            transfer.grant.slot == 0 ? driver::Posted::ok : connection.lane->revoke(transfer.grant);
        if (posted == driver::Posted::pending) {
            dirty_devices_ |= 1U << connection.device;
            leave<void>(transfer);
            transfer.stage = Stage::revoking;
            connection.revoking.push_back(transfer);
        } else if (accepted(connection, posted)) {
            finish(transfer, transfer.failure);
            wake();
        } else {
            return false;
        }
        ++progress_;
        return true;
    }
    const bool nak = transfer.step == Step::put_nak;
    if (!nak && !post_writes(connection, transfer)) return false;
    // A PUT that nothing wants is no failure of its sender's.
    const bool fine = transfer.failure == Errc::ok || (nak && transfer.failure == Errc::no_match);
    wire::Message message{.type = nak                               ? wire::Type::put_nak
                                  : transfer.step == Step::put_done ? wire::Type::put_done
                                                                    : wire::Type::get_done,
                          .cookie = transfer.peer_cookie,
                          .status = !fine ? wire_status(transfer.failure)
                                    : nak ? 0
                                          : static_cast<std::int32_t>(transfer.length)};
    if (!post(connection, message)) return false;
    if (nak) {
        // A pending grant must not outlive the transfer.
        finish_sink(transfer);
    } else {
        leave<void>(transfer);
        carry(connection, transfer, connection.frames_sent);
    }
    return true;
}

void Engine::free_attachments(Transfer& transfer) noexcept {
    if (transfer.kind != Transfer::Kind::outgoing) --transfer.connection->serving;
    if (std::exchange(transfer.is_get_req, false)) --get_reqs_[transfer.connection->device];
    transfer.granted = false;
    transfer.grant = {};
    if (transfer.bounce != nullptr) {
        const auto index =
            (std::exchange(transfer.bounce, nullptr) - bounce_.data()) / driver::frame_size;
        free_bounces_ |= 1U << index;
        wake();
    }
    if (transfer.fragments != nullptr) {
        blocks_.destroy(*std::exchange(transfer.fragments, nullptr));
        wake();
    }
}

bool Engine::withdraw(Carried& carried) noexcept {
    if (carried.holds_memory) return false;
    if (carried.stage == Stage::backlog) {
        Link& link = *static_cast<Transfer&>(carried).link;
        --link.backlog_size;
        // What was behind it may need less.
        schedule(link);
    }
    leave<void>(carried);
    carried.stage = Stage::idle;
    return true;
}

void Engine::abort(Carried& carried, Errc why) noexcept {
    Connection& connection = *carried.connection;
    if (carried.stage == Stage::offered) {
        return answer(static_cast<Transfer&>(carried), nullptr, 0, why);
    }
    if (carried.stage != Stage::needs_sink || !connection.established()) {
        return close(connection, why == Errc::timed_out ? why : Errc::cancelled);
    }
    // The peer has not been told of the sink, so the connection can go on.
    auto& transfer = static_cast<Transfer&>(carried);
    transfer.failure = why;
    if (transfer.step == Step::get_req) {
        ++connection.credits;
        ++connection.reserved;
        transfer.grant.slot == 0 ? finish(transfer, why) : finish_sink(transfer);
    } else {
        ++connection.owed;
        enqueue(transfer, Stage::needs_slot, Step::put_nak);
    }
    schedule(*connection.link);
}

}  // namespace ulnet::lnd
