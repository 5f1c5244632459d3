// From frames to LNet, and the credits that they bring and earn.

#include <algorithm>

#include "lnd/engine.hpp"
#include "lnd/trace.hpp"

namespace ulnet::lnd {
namespace {

/// Requests keep their order. Anything else may pass one that is held, and often must: the
/// held one may be waiting for what an answer frees.
bool is_request(wire::Type type) noexcept {
    return type == wire::Type::immediate || type == wire::Type::put_req ||
           type == wire::Type::get_req;
}

bool belongs(const wire::Message& message, const Connection& connection) noexcept {
    return message.source == connection.remote && message.destination == connection.local &&
           message.source_stamp == connection.terms.remote_stamp &&
           message.destination_stamp == connection.local_stamp;
}

}  // namespace

bool Engine::poll(unsigned tries) noexcept {
    std::array<driver::Completion, 32> completions;
    bool busy = false;
    if (devices_ > 1) tries = 1;
    for (unsigned device = 0; device < devices_; ++device) {
        driver::Queue* queue = queues_[device];
        for (unsigned left = queue != nullptr ? tries : 0; left > 0;) {
            --left;
            const std::size_t count = queue->poll(completions);
            if (count == 0) continue;
            busy = true;
            dirty_devices_ |= 1U << device;
            for (const driver::Completion& each : std::span{completions}.first(count)) {
                if (each.kind != driver::Completion::Kind::received) {
                    complete(each);
                    continue;
                }
                Connection& connection = *static_cast<Connection*>(each.owner);
                Frame frame{each.data, each.length, each.buffer};
                arrive(connection, frame);
                schedule_if_needed(connection);
                left = 0;
            }
        }
    }
    return busy;
}

void Engine::arrive(Connection& connection, Frame& frame) noexcept {
    if (!connection.delivers) [[unlikely]] {
        return;
    }
    if (connection.state == ConnectionState::connecting) [[unlikely]] {
        if (connection.held.empty()) owe_notice(connection, Notice::Kind::early_data);
        return hold(connection, frame);
    }
    ++connection.frames_received;
    ++counters_.frames_received;
    if (connection.traced) [[unlikely]] {
        trace_frame(connection, Direction::in, {frame.data, frame.length});
    }
    if (!connection.packed || !wire::is_packed(frame.data, frame.length)) {
        return arrive_unpacked(connection, frame);
    }
    if (!take_credits(connection, wire::packed_credits(frame.data))) return;
    frame.position = wire::packed_header_size;
    if (!connection.held.empty() || !consume_records(connection, frame)) hold(connection, frame);
}

void Engine::arrive_unpacked(Connection& connection, const Frame& frame) noexcept {
    const auto message = wire::decode({frame.data, frame.length});
    if (!message) return reject_peer(connection, message.error());
    if (!belongs(*message, connection)) {
        return reject_peer(connection, "a message for another NID or incarnation");
    }
    if (!take_credits(connection, message->credits)) return;
    const bool queues_behind = is_request(message->type) && !connection.held.empty();
    if (queues_behind || !consume(connection, frame, *message)) hold(connection, frame);
}

[[gnu::always_inline]] inline bool Engine::take_credits(Connection& connection,
                                                        unsigned credits) noexcept {
    // The credit of a frame that is still open has not reached the peer, so cannot come back.
    const unsigned open = connection.link->filling == &connection ? 1 : 0;
    if (connection.credits + open + credits > connection.terms.depth) [[unlikely]] {
        reject_peer(connection, "more credits than it was owed");
        return false;
    }
    connection.credits += credits;
    if (sleepers_ && credits != 0) retry_held();
    return true;
}

/// False if the frame must be held.
[[gnu::always_inline]] inline bool Engine::consume_records(Connection& connection,
                                                           Frame& frame) noexcept {
    const std::uint32_t before = frame.position;
    const Taken taken = upper_.receive_records(connection, frame);
    progress_ += frame.position - before;
    if (taken == Taken::yes) owe_credit(connection);
    return settle(connection, frame, taken);
}

bool Engine::consume(Connection& connection, Frame& frame) noexcept {
    if (frame.position != 0) return consume_records(connection, frame);
    const auto message = wire::decode({frame.data, frame.length});
    if (message) return consume(connection, frame, *message);
    reject_peer(connection, message.error());
    return true;
}

bool Engine::consume(Connection& connection, const Frame& frame,
                     const wire::Message& message) noexcept {
    return settle(connection, frame, dispatch(connection, message));
}

[[gnu::always_inline]] inline bool Engine::settle(Connection& connection, const Frame& frame,
                                                  Taken taken) noexcept {
    if (taken == Taken::later) return false;
    ++progress_;
    if (taken == Taken::malformed) [[unlikely]] {
        reject_peer(connection, "an invalid or unexpected message");
    } else if (connection.established()) {
        connection.lane->release(frame.buffer);
        if (connection.answers_at_once) connection.lane->expect_frame();
        dirty_devices_ |= 1U << connection.device;
    }
    return true;
}

Taken Engine::dispatch(Connection& connection, const wire::Message& message) noexcept {
    switch (message.type) {
        case wire::Type::noop:
            if (connection.version_1()) owe_credit(connection);
            return Taken::yes;
        case wire::Type::immediate: {
            if (message.lnet.payload_length > message.payload.size()) return Taken::malformed;
            const Taken taken =
                upper_.receive(*connection.link, message.lnet, message.payload.data());
            if (taken == Taken::yes) owe_credit(connection);
            return taken;
        }
        case wire::Type::put_req:
        case wire::Type::get_req:
            return take_request(connection, message);
        case wire::Type::put_ack:
        case wire::Type::put_nak:
        case wire::Type::put_done:
        case wire::Type::get_done:
            return take_answer(connection, message);
        case wire::Type::agree:
            if (connection.dialled || connection.packed) return Taken::malformed;
            owe_credit(connection);
            return agree(connection, message.features);
        case wire::Type::connreq:
        case wire::Type::connack:
            break;
    }
    return Taken::malformed;
}

Taken Engine::agree(Connection& connection, std::uint32_t features) noexcept {
    if ((features & wire::feature_packing) == 0 || (features & ~connection.terms.features) != 0) {
        return Taken::malformed;
    }
    connection.packed = true;
    if ((features & wire::feature_lending) != 0) {
        connection.lend_from =
            std::clamp<std::uint32_t>(connection.traits.lend_from, 8, wire::max_immediate + 1);
    }
    return Taken::yes;
}

void Engine::owe_credit(Connection& connection) noexcept {
    if (connection.owed + connection.offers_held >= connection.terms.depth) [[unlikely]] {
        return reject_peer(connection, "a request without a credit");
    }
    ++connection.owed;
}

void Engine::hold(Connection& connection, const Frame& frame) noexcept {
    if (!connection.delivers) return;
    if (connection.held.full()) return reject_peer(connection, "a request without a credit");
    connection.held.push_back(frame);
    if (connection.state == ConnectionState::connecting || listed<Stalled>(connection)) return;
    stalled_.push_back(connection);
    sleepers_ = true;
}

/// False if frames are still held.
bool Engine::resume(Connection& connection) noexcept {
    while (!connection.held.empty()) {
        Frame frame = connection.held.front();
        const bool consumed = consume(connection, frame);
        if (!connection.delivers) return true;
        if (!consumed) {
            connection.held.front() = frame;
            return false;
        }
        connection.held.pop_front();
    }
    return true;
}

}  // namespace ulnet::lnd
