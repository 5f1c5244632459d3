// What runs when: completions, the ready list, the delay list and stalled connections.

#include "lnd/engine.hpp"

#include <algorithm>
#include <utility>

namespace ulnet::lnd {

Engine::Engine(const Parts& parts) noexcept
    : upper_{parts.upper},
      uplink_{parts.uplink},
      regions_{parts.regions},
      blocks_{parts.blocks},
      bounce_{parts.bounce},
      free_bounces_{static_cast<std::uint32_t>(
          (std::uint64_t{1} << (parts.bounce.size() / driver::frame_size)) - 1)},
      counters_{parts.counters} {}

void Engine::complete(const driver::Completion& completion) noexcept {
    using Kind = driver::Completion::Kind;
    auto* connection = static_cast<Connection*>(completion.owner);
    // Whatever the device shares out may have come back, whichever connection held it.
    wake();
    switch (completion.kind) {
        case Kind::sent:
            return complete_frames(*connection, completion.length);
        case Kind::revoked:
            for (std::uint32_t i = 0; i < completion.length; ++i) {
                Transfer& transfer = connection->revoking.front();
                finish(transfer, transfer.failure);
            }
            connection->lane_full = false;
            return schedule_if_needed(*connection);
        case Kind::failed:
            if (completion.error == Errc::malformed) {
                return reject_peer(*connection, "a corrupt ring");
            }
            return close(*connection, completion.error);
        case Kind::drained:
            connection->drained = true;
            return release_if_done(*connection);
        case Kind::received:
        case Kind::woken:
            return;
    }
}

void Engine::complete_frames(Connection& connection, std::uint32_t count) noexcept {
    connection.frames_completed += count;
    connection.lane_full = false;
    assert(connection.frames_completed <= connection.frames_sent);
    const auto last = static_cast<std::uint32_t>(connection.frames_completed);
    while (!connection.in_flight.empty()) {
        Carried& carried = connection.in_flight.front();
        if (static_cast<std::int32_t>(carried.frame - last) > 0) break;
        finish(carried, carried.is_transfer ? static_cast<Transfer&>(carried).failure : Errc::ok);
    }
    schedule_if_needed(connection);
}

void Engine::finish(Carried& carried, Errc status) noexcept {
    leave<void>(carried);
    const Stage stage = std::exchange(carried.stage, Stage::idle);
    if (carried.is_transfer) {
        auto& transfer = static_cast<Transfer&>(carried);
        if (status == Errc::ok && transfer.bounce != nullptr && transfer.is_sink()) {
            std::memcpy(transfer.data, transfer.bounce, transfer.length);
        }
        free_attachments(transfer);
        if (status == Errc::ok && transfer.expects_response) {
            await_response(*transfer.link, transfer);
            if (stage != Stage::backlog && !transfer.connection->established()) {
                leave<void>(transfer);
                transfer.connection->orphans.push_back(transfer);
            }
            return upper_.sent(transfer);
        }
    }
    upper_.finished(carried, status);
}

void Engine::schedule(Link& link) noexcept {
    // A delayed link is run too, but keeps its place in line.
    if (link.delayed) return wake_sleepers();
    if (!listed<Scheduled>(link)) ready_.push_back(link);
    chores_ |= links_ready;
}

void Engine::wake_sleepers() noexcept {
    sleepers_ = false;
    retry_held();
    if (delayed_.empty()) return;
    for (Link& link : delayed_) link.delayed = false;
    // They have waited longest, so they go first.
    ready_.splice(ready_.begin(), delayed_);
    chores_ |= links_ready;
}

bool Engine::flush_all() noexcept {
    const std::uint64_t before = progress_;
    if ((chores_ & resume_held) != 0) resume_stalled();
    if ((chores_ & links_ready) != 0) run_ready_links();
    while (!filling_.empty()) close_packed(filling_.front());
    chores_ &= ~frames_open;
    for (std::uint32_t left = std::exchange(dirty_devices_, 0); left != 0; left &= left - 1) {
        if (driver::Queue* queue = queues_[std::countr_zero(left)]) queue->flush();
    }
    if ((chores_ & tell) != 0) send_notices();
    return progress_ != before;
}

void Engine::run_ready_links() noexcept {
    chores_ &= ~links_ready;
    List<Link, Scheduled> turn, refused, served;
    turn.swap(ready_);
    while (Link* link = take_first(turn)) {
        const std::uint64_t before = progress_;
        starved_ = false;
        pump(*link);
        if (progress_ != before) link->retries = 0;
        if (!starved_ || !link->connected()) continue;

        ++counters_.retransmits;
        leave<Scheduled>(*link);
        (progress_ != before ? served : refused).push_back(*link);
    }
    // Those that got nothing keep their place ahead of those that got something.
    refused.splice(refused.end(), served);
    while (Link* link = take_first(refused)) {
        const unsigned patience =
            link->connected() ? link->connections.front().terms.max_retransmits : 0;
        // Nobody overtakes a delayed link by retrying.
        if (++link->retries < patience && delayed_.empty()) {
            turn.push_back(*link);
            chores_ |= links_ready;
        } else {
            ++counters_.delays;
            link->delayed = sleepers_ = true;
            delayed_.push_back(*link);
        }
    }
    ready_.splice(ready_.begin(), turn);
}

void Engine::resume_stalled() noexcept {
    chores_ &= ~resume_held;
    List<Connection, Stalled> turn, served;
    turn.swap(stalled_);
    while (Connection* connection = take_first(turn)) {
        const std::uint64_t before = progress_;
        if (!resume(*connection)) (progress_ != before ? served : stalled_).push_back(*connection);
        schedule_if_needed(*connection);
        release_if_done(*connection);
    }
    stalled_.splice(stalled_.end(), served);
    if (!stalled_.empty()) sleepers_ = true;
}

}  // namespace ulnet::lnd
