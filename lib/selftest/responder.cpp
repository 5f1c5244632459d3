#include "selftest/responder.hpp"

#include <cstring>

#include "selftest/workload.hpp"

namespace ulnet::selftest {

namespace {

constexpr unsigned test_slabs = 48;
constexpr unsigned framework_slabs = 4;

}  // namespace

Responder::Intake::Intake(std::uint8_t portal, unsigned slab_count)
    : slabs(slab_count), records(slab_count * Slab::requests), unpromised{records.size()} {
    for (Slab& slab : slabs) {
        slab.portal = portal;
        detached.push_back(&slab);
    }
    for (Served& served : records) free.push_back(served);
}

Responder::Responder(Sinks& sinks, std::span<const std::byte> pattern,
                     std::chrono::milliseconds timeout)
    : sinks_{sinks},
      pattern_{pattern},
      timeout_ms_{static_cast<std::uint32_t>(timeout.count())},
      tests_{test_portal, test_slabs},
      framework_{framework_portal, framework_slabs} {}

Errc Responder::open(Shard& shard) noexcept {
    auto queue = shard.open();
    if (!queue) return queue.error();
    shard_ = &shard;
    queue_ = std::move(*queue);
    for (const auto portal : {test_portal, framework_portal}) {
        if (const Errc status = shard.set_lazy(portal, true); status != Errc::ok) return status;
        refill(intake_of(portal));
    }
    return Errc::ok;
}

void Responder::cancel() noexcept {
    cancelled_ = true;
    for (Intake* intake : {&tests_, &framework_}) {
        for (Served& served : intake->records) {
            // A record in use that is on no list has a transfer under way, and so an event to come.
            if (served.source != any_nid && listed<Claim>(served)) drop(served);
        }
    }
    queue_.cancel();
}

void Responder::close() noexcept {
    if (shard_ == nullptr) return;
    for (const auto portal : {test_portal, framework_portal}) (void)shard_->set_lazy(portal, false);
    queue_.close();
}

bool Responder::collect() noexcept {
    const auto events = queue_.events();
    for (const Event& event : events) {
        if (!event.ok() && event.status != Errc::cancelled) errors_.add();
        if (tag_of(event) == arriving) {
            on_arrival(event);
        } else {
            on_transfer(event);
        }
    }
    return !events.empty();
}

bool Responder::submit() noexcept {
    refill(tests_);
    refill(framework_);
    while (Claim* claim = take_first(granted_)) {
        poison(claim->sink, static_cast<Served*>(claim)->workload.check);
        to_fetch_.push_back(*claim);
    }
    if (to_reply_.empty() && to_fetch_.empty() && to_push_.empty()) return false;

    const auto refused = [this](Claim& claim, Errc) { drop(static_cast<Served&>(claim)); };
    const auto reply = [this](Claim& claim) {
        auto& served = static_cast<Served&>(claim);
        auto put = addressed<Put>(served, field::reply_id, replying);
        put.payload = served.reply.bytes;
        return put;
    };
    const auto fetch = [this](Claim& claim) {
        auto get = addressed<Get>(static_cast<Served&>(claim), field::bulk_id, fetching);
        get.exact = true;
        get.sink = claim.sink;
        return get;
    };
    const auto push = [this](Claim& claim) {
        auto& served = static_cast<Served&>(claim);
        auto put = addressed<Put>(served, field::bulk_id, pushing);
        put.payload = pattern_.first(served.workload.length);
        return put;
    };
    offer(queue_, to_reply_, reply, refused);
    offer(queue_, to_fetch_, fetch, refused);
    offer(queue_, to_push_, push, refused);
    return true;
}

/// A kernel takes data and replies only from the NID that it asked, so they retrace the request.
template <class Work>
Work Responder::addressed(Served& served, Field<std::uint64_t> id, Stage stage) const noexcept {
    return {.target = served.source,
            .portal = rdma_portal,
            .via = served.interface,
            .timeout_ms = timeout_ms_,
            .match_bits = served.request.get(id),
            .user = tagged(served, stage)};
}

void Responder::send_reply(Served& served) noexcept {
    sinks_.release(served);
    to_reply_.push_back(served);
}

void Responder::fetch(Served& served, std::size_t bytes) noexcept {
    const bool unread = served.procedure == Procedure::brw && served.workload.check == Check::none;
    sinks_.claim(served, bytes, unread, granted_);
}

void Responder::drop(Served& served) noexcept {
    dropped_.add();
    leave<Claim>(served);
    sinks_.release(served);
    recycle(served);
}

void Responder::add_to(Statistics& statistics) const noexcept {
    statistics.rpcs_received += received_.read();
    statistics.rpcs_dropped += dropped_.read();
    statistics.rpc_errors += errors_.read();
    statistics.bulk_get += fetched_bytes_.read();
    statistics.bulk_put += pushed_bytes_.read();
}

void Responder::refill(Intake& intake) noexcept {
    while (!intake.detached.empty() && intake.unpromised >= Slab::requests && !cancelled_) {
        Slab& slab = *intake.detached.back();
        auto entry = queue_.attach({.portal = slab.portal,
                                    .ignore_bits = ~std::uint64_t{0},
                                    .buffer = slab.bytes,
                                    .threshold = Slab::requests,
                                    .max_size = Message::size,
                                    .user = tagged(slab, arriving)});
        if (!entry) return;
        slab.entry = std::move(*entry);
        slab.unused = Slab::requests;
        intake.unpromised -= Slab::requests;
        intake.detached.pop_back();
    }
}

void Responder::on_arrival(const Event& event) noexcept {
    Slab& slab = object_of<Slab>(event);
    Intake& intake = intake_of(slab.portal);
    const auto procedure = static_cast<Procedure>(event.match_bits);
    if (event.type == EventType::put && event.ok() && !cancelled_ &&
        event.match_bits <= static_cast<std::uint64_t>(Procedure::ping) &&
        portal_of(procedure) == slab.portal) {
        --slab.unused;
        received_.add();
        auto& served = static_cast<Served&>(*take_first(intake.free));
        served.source = event.source;
        served.interface = event.interface;
        served.procedure = procedure;
        served.workload = {};
        std::memcpy(served.request.bytes.data(), &slab.bytes[event.offset], Message::size);
        if (event.length == Message::size && served.request.is_request(procedure)) {
            on_request(served);
        } else {
            drop(served);
        }
    }
    if (event.last) {
        slab.entry.detach();
        intake.unpromised += slab.unused;
        intake.detached.push_back(&slab);
    }
}

void Responder::on_request(Served& served) noexcept {
    if (served.request.get(field::version) != message_version) {
        return refuse(served, Answer::protocol);
    }
    if (portal_of(served.procedure) == framework_portal) return for_owner_.push_back(served);

    const std::uint32_t features = served.request.get(field::features);
    if ((features & ~known_features) != 0) return refuse(served, Answer::protocol);
    served.reply.make_reply(served.procedure, features);
    if (served.procedure == Procedure::ping) {
        serve_ping(served);
    } else {
        serve_bulk(served);
    }
}

void Responder::serve_ping(Served& served) noexcept {
    if (served.request.get(field::ping::magic) != ping_magic) return drop(served);
    served.reply.set(field::ping::echoed_magic, ping_magic);
    served.reply.set(field::ping::echoed_sequence, served.request.get(field::ping::sequence));
    to_reply_.push_back(served);
}

void Responder::serve_bulk(Served& served) noexcept {
    const Message& request = served.request;
    const std::uint32_t length = request.get(field::brw::length);
    std::uint32_t check = request.get(field::brw::check);
    if (check == wire_check_discard) check = static_cast<std::uint32_t>(Check::none);
    const auto workload = bulk_workload(request.get(field::brw::operation), length, check);
    const bool in_pages = (request.get(field::features) & feature_bulk_length) == 0;
    if (!workload || (in_pages && length % page_bytes != 0)) {
        served.reply.set(field::answer, Answer::invalid);
        return send_reply(served);
    }
    served.workload = *workload;
    if (workload->operation == Operation::write) return fetch(served, length);
    to_push_.push_back(served);
}

void Responder::on_transfer(const Event& event) noexcept {
    auto& served = object_of<Served>(event);
    const unsigned stage = tag_of(event);
    if (!event.ok() || cancelled_) return drop(served);
    if (stage == replying) return recycle(served);
    if (stage == pushing) {
        pushed_bytes_.add(served.workload.length);
        return send_reply(served);
    }
    if (event.length != served.sink.size()) return drop(served);
    fetched_bytes_.add(event.length);
    if (served.procedure != Procedure::brw) return for_owner_.push_back(served);
    if (!holds_pattern(served.sink, served.workload.check, served.request.swapped())) {
        served.reply.set(field::answer, Answer::bad_data);
    }
    send_reply(served);
}

void Responder::refuse(Served& served, Answer answer) noexcept {
    served.reply.make_reply(served.procedure, known_features);
    served.reply.set(field::answer, answer);
    if (portal_of(served.procedure) == framework_portal) {
        served.reply.set(field::current_session, SessionId{});
    }
    send_reply(served);
}

void Responder::recycle(Served& served) noexcept {
    Intake& intake = intake_of(portal_of(served.procedure));
    served.source = any_nid;
    intake.free.push_front(served);
    ++intake.unpromised;
}

}  // namespace ulnet::selftest
