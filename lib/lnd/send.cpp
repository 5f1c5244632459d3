// From a link's backlog into frames, as credits allow.

#include <utility>

#include "lnd/engine.hpp"
#include "lnd/trace.hpp"

namespace ulnet::lnd {
namespace {

bool large(std::uint32_t length) noexcept { return length > wire::max_immediate; }

/// Brings the first connection that `suits` to the front.
template <class Suits>
Connection* next_connection(Link& link, Suits&& suits) noexcept {
    for (Connection& connection : link.connections) {
        if (!suits(connection)) continue;
        if (&connection != &link.connections.front()) {
            leave<OnLink>(connection);
            link.connections.push_front(connection);
        }
        return &connection;
    }
    return nullptr;
}

void end_turn(Connection& connection) noexcept {
    List<Connection, OnLink>& connections = connection.link->connections;
    if (&connection == &connections.back()) return;
    leave<OnLink>(connection);
    connections.push_back(connection);
}

Waiting why_waiting(const Link& link) noexcept {
    Waiting reason = Waiting::credit;
    for (const Connection& connection : link.connections) {
        if (connection.can_request()) return Waiting::reserved_credit;
        if (connection.has_credit()) reason = Waiting::send_slot;
    }
    return reason;
}

}  // namespace

void Engine::send(Link& link, Transfer& transfer) noexcept {
    transfer.link = &link;
    transfer.stage = Stage::backlog;
    link.backlog.push_back(transfer);
    link.rider = nullptr;
    ++link.backlog_size;
    // A delayed link stays so: more to send is no reason to think that there is room now.
    if (!link.delayed) schedule(link);
}

void Engine::pump(Link& link) noexcept {
    if (!link.connected()) {
        link.waiting = link.backlog.empty() ? Waiting::nothing : Waiting::connection;
        if (!link.backlog.empty()) request_dial(link);
        return;
    }
    // Walking `adopted` leaves the turns free to change underneath.
    for (Connection& connection : link.adopted) {
        if (!connection.established()) continue;
        if (connection.must_agree) post_agreement(connection);
        post_rendezvous_steps(connection);
    }
    post_backlog(link);
    if (link.filling != nullptr) close_packed(link);
    for (Connection& connection : link.adopted) {
        if (!connection.established()) continue;
        if (connection.wants_noop()) post_noop(connection);
        if (connection.retiring && connection.idle() && link.backlog.empty() &&
            link.awaiting.empty()) {
            close(connection, Errc::cancelled);
        }
    }
}

void Engine::post_backlog(Link& link) noexcept {
    while (!link.backlog.empty()) {
        Transfer& transfer = link.backlog.front();
        const bool starved_before = std::exchange(starved_, false);
        const bool went = post_record(link, transfer) || (!starved_ && post_alone(link, transfer));
        if (!went) link.waiting = starved_ ? Waiting::resource : why_waiting(link);
        starved_ |= starved_before;
        if (!went) return;
    }
    link.waiting = Waiting::nothing;
}

bool Engine::post_record(Link& link, Transfer& transfer) noexcept {
    const Connection* next =
        link.filling != nullptr
            ? link.filling
            : next_connection(link, [](Connection& each) { return each.can_request(); });
    if (next == nullptr || !next->packed ||
        !wire::fits_record(transfer.header, link.local, link.remote)) {
        return false;
    }
    wire::Record record = wire::to_record(transfer.header);
    const std::uint32_t length = transfer.header.payload_length;
    const bool lent = would_lend(*next, transfer.data, length);
    // A large GET is a record only where its answer will be one.
    if (large(transfer.length) && !next->lends()) return false;
    if (lent) record.control |= wire::Record::lent_flag;
    if (!link.takes(record.size()) && !open_packed(link)) return false;
    if (std::uint64_t loan = 0; !lent) {
        copy_payload(append(link, record), transfer.data, length);
    } else if (lend(link, {transfer.data, length}, loan)) {
        wire::store_native(append(link, record), loan);
    } else {
        return false;
    }
    transfer.holds_memory = lent;
    posted(link, transfer);
    if (transfer.holds_memory || transfer.wants_receipt) {
        carry(link, transfer);
    } else {
        finish(transfer, Errc::ok);
    }
    return true;
}

/// Whether it goes by rendezvous on this connection, if it does not go as a record.
bool Engine::needs_rendezvous(const Transfer& transfer,
                              const Connection& connection) const noexcept {
    if (transfer.header.type != wire::LnetType::get) return large(transfer.header.payload_length);
    // A GET_REQ keeps its window until the peer gets to it, and the peer may first need us to take
    // its replies. So they get only half of the windows.
    if (get_reqs_[connection.device] >= connection.traits.max_grants / 2) return false;
    // A router must not be sent a GET_REQ, and a kernel can lose the end of a short answer to one.
    return large(transfer.length) && transfer.header.destination == connection.remote &&
           (transfer.exact || connection.packed);
}

bool Engine::post_alone(Link& link, Transfer& transfer) noexcept {
    if (link.filling != nullptr) close_packed(link);
    while (Connection* connection = next_connection(link, [&](Connection& each) {
               return each.can_request() &&
                      (each.reserved > 0 || !needs_rendezvous(transfer, each));
           })) {
        const bool rendezvous = needs_rendezvous(transfer, *connection);
        const bool get_req = rendezvous && transfer.header.type == wire::LnetType::get;
        if (!get_req) {
            wire::Message message{.type = rendezvous ? wire::Type::put_req : wire::Type::immediate,
                                  .lnet = transfer.header,
                                  .cookie = connection->next_cookie};
            if (!rendezvous) message.payload = {transfer.data, transfer.header.payload_length};
            if (!post(*connection, message)) {
                if (starved_) return false;
                continue;
            }
        }
        --connection->credits;
        ++connection->requests_sent;
        end_turn(*connection);
        posted(link, transfer);
        count_sent(link, 1, transfer.header.payload_length);
        if (rendezvous) {
            --connection->reserved;
            transfer.connection = connection;
            transfer.cookie = connection->next_cookie++;
            transfer.holds_memory = true;
            transfer.left = !get_req;
            if (get_req) {
                transfer.is_get_req = true;
                ++get_reqs_[connection->device];
                enqueue(transfer, Stage::needs_sink, Transfer::Step::get_req);
                post_rendezvous_steps(*connection);
            } else {
                enqueue(transfer, Stage::awaits_peer, Transfer::Step::put_req);
            }
        } else if (transfer.wants_receipt) {
            carry(*connection, transfer, connection->frames_sent);
        } else {
            finish(transfer, Errc::ok);
        }
        return true;
    }
    return false;
}

void Engine::posted(Link& link, Transfer& transfer) noexcept {
    leave<void>(transfer);
    --link.backlog_size;
    transfer.left = true;
    ++progress_;
}

void Engine::post_agreement(Connection& connection) noexcept {
    wire::Message message{.type = wire::Type::agree, .features = connection.terms.features};
    if (!connection.can_request() || !post(connection, message)) return;
    --connection.credits;
    connection.must_agree = false;
    agree(connection, connection.terms.features);
}

void Engine::post_noop(Connection& connection) noexcept {
    if (connection.version_1()) {
        // The last credit may only bring credits home, or both sides could run dry.
        if (connection.credits == 0 || (connection.credits == 1 && connection.owed == 0)) return;
    } else if (!connection.traits.lends && connection.last_noops[0] > connection.frames_completed) {
        return;  // The peer keeps two buffers for NOOPs.
    }
    wire::Message message{.type = wire::Type::noop};
    if (!post(connection, message)) return;
    if (connection.version_1()) --connection.credits;
    connection.last_noops = {connection.last_noops[1], connection.frames_sent};
    ++counters_.noops_sent;
}

bool Engine::post(Connection& connection, wire::Message& message) noexcept {
    make_way(connection);
    std::byte* frame = connection.can_post() ? open_frame(connection) : nullptr;
    if (frame == nullptr) return false;
    message.version = connection.terms.version;
    message.credits = connection.return_credits();
    message.source = connection.local;
    message.source_stamp = connection.local_stamp;
    message.destination = connection.remote;
    message.destination_stamp = connection.terms.remote_stamp;
    send_frame(connection, frame, wire::encode(message, frame));
    return true;
}

bool Engine::accepted(Connection& connection, driver::Posted posted) noexcept {
    // Even after a refusal, what was staged must go, or no completion would make room.
    dirty_devices_ |= 1U << connection.device;
    if (posted == driver::Posted::ok) [[likely]] {
        return true;
    }
    (posted == driver::Posted::lane_full ? connection.lane_full : starved_) = true;
    return false;
}

[[gnu::always_inline]] inline std::byte* Engine::open_frame(Connection& connection) noexcept {
    std::byte* frame = nullptr;
    const driver::Posted posted =
        frames_starved_ ? driver::Posted::starved : connection.lane->open_frame(frame);
    return accepted(connection, posted) ? frame : nullptr;
}

[[gnu::always_inline]] inline void Engine::send_frame(Connection& connection,
                                                      const std::byte* frame,
                                                      std::uint32_t length) noexcept {
    if (connection.traced) [[unlikely]] {
        trace_frame(connection, Direction::out, {frame, length});
    }
    connection.lane->send(length);
    dirty_devices_ |= 1U << connection.device;
    connection.keepalive_due = connection.answers_at_once = false;
    ++connection.frames_sent;
    ++counters_.frames_sent;
    ++progress_;
}

bool Engine::reopen(Link& link) noexcept {
    // Links that wait for a shared resource have first claim on it.
    const bool others_wait = !delayed_.empty() || (!ready_.empty() && ready_.front().retries != 0);
    return !others_wait && open_packed(link);
}

[[gnu::always_inline]] inline bool Engine::open_packed(Link& link) noexcept {
    if (link.filling != nullptr) close_packed(link);
    while (Connection* connection =
               next_connection(link, [](Connection& each) { return each.can_request(); })) {
        if (!connection->packed) return false;
        link.frame = open_frame(*connection);
        if (link.frame == nullptr) {
            if (connection->lane_full) continue;
            return false;
        }
        --connection->credits;
        link.filling = connection;
        link.cursor = link.frame + wire::packed_header_size;
        link.lent_bytes = 0;
        filling_.push_back(link);
        chores_ |= frames_open;
        return true;
    }
    return false;
}

[[gnu::flatten]] Connection* Engine::send_now(Link& link, const wire::Record& record,
                                              const std::byte* payload,
                                              std::uint32_t length) noexcept {
    const std::uint32_t size = wire::Record::fixed_size + wire::Record::padded(length);
    if (!open_for(link, size)) return nullptr;
    Connection* connection = link.filling;
    std::byte* out = std::exchange(link.cursor, link.cursor + size);
    wire::write_record(out, record, wire::LnetType::put, false, size);
    copy_payload(out + wire::Record::fixed_size, payload, length);
    close_packed(link);
    queues_[connection->device]->flush();
    connection->answers_at_once = true;
    count_sent(link, 1, length);
    return connection;
}

void Engine::close_packed(Link& link) noexcept {
    Connection& connection = *std::exchange(link.filling, nullptr);
    link.rider = nullptr;
    leave<Filling>(link);
    const auto length = static_cast<std::uint32_t>(link.cursor - link.frame);
    if (length == wire::packed_header_size) [[unlikely]] {
        ++connection.credits;
        return connection.lane->send(0);
    }
    wire::write_packed_header(link.frame, connection.return_credits());
    send_frame(connection, link.frame, length);
    ++connection.requests_sent;
    end_turn(connection);
}

}  // namespace ulnet::lnd
