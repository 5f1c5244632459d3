#include "runtime/exchange.hpp"

#include <bit>

namespace ulnet::runtime {
namespace {

using lnet::Errand;

constexpr std::size_t burst_size = 64;

}  // namespace

Exchange::Exchange(unsigned shard, Wiring& wiring, Host& host)
    : shard_{shard}, wiring_{wiring}, host_{host}, neighbours_(wiring.shard_count()) {
    for (unsigned other = 0; other < neighbours_.size(); ++other) {
        if (other == shard) continue;
        neighbours_[other].forwarded.connect(wiring.pair(shard, other).forwarded);
        neighbours_[other].returned.connect(wiring.pair(other, shard).returned);
    }
}

void Exchange::serve(lnet::Stack& stack) noexcept {
    stack_ = &stack;
    if (neighbours_.size() == 1) return;
    proxy_ = stack.queues.make();
    proxy_->proxy = true;
}

bool Exchange::report(const Report& report) noexcept {
    unrung_ |= std::uint64_t{1} << Mailbox::management;
    return wiring_.shard(shard_).reports.push(report);
}

std::span<Put> Exchange::room_for_errands(unsigned shard, std::size_t most) noexcept {
    Neighbour& neighbour = neighbours_[shard];
    most = std::min<std::size_t>(most, wiring_.window - neighbour.lent);
    if (most == 0) return {};
    const std::span<Put> room = neighbour.forwarded.room();
    return room.first(std::min(most, room.size()));
}

void Exchange::send_errands(unsigned shard, std::size_t count) noexcept {
    if (count == 0) return;
    neighbours_[shard].forwarded.advance(count);
    neighbours_[shard].lent += count;
    unrung_ |= std::uint64_t{1} << shard;
}

void Exchange::cancel(unsigned shard, Errand errand) noexcept {
    neighbours_[shard].forwarded.push({.user = errand.as_user()});
    unrung_ |= std::uint64_t{1} << shard;
}

[[gnu::always_inline]] inline void Exchange::give_back(Errand errand, std::uint32_t length,
                                                       Errc status, bool maybe_delivered) noexcept {
    neighbours_[errand.origin].returned.push({errand.ticket, length, status, maybe_delivered});
    unrung_ |= std::uint64_t{1} << errand.origin;
}

/// Runs the leading errands that are of one queue and one kind, and returns how many.
std::size_t Exchange::run_errands(std::span<const Put> waiting) noexcept {
    const Errand first = Errand::of(waiting.front().user);
    if (first.kind == Errand::Kind::cancel) {
        stack_->reporter.cancel(*proxy_, first.tag());
        return 1;
    }
    const std::uint64_t ticket_bits = Errand{~std::uint32_t{0}}.as_user();
    const std::span<const Put> run{waiting.begin(),
                                   std::ranges::find_if(waiting, [&](const Put& each) {
                                       return ((each.user ^ first.as_user()) & ~ticket_bits) != 0;
                                   })};
    proxy_->tag = first.tag();
    Accepted accepted{};
    if (first.kind == Errand::Kind::put) {
        accepted = lnet::start_burst(*stack_, *proxy_, run);
    } else {
        boost::container::static_vector<Get, burst_size> gets;
        for (const Put& each : run) gets.push_back(lnet::as_get(each));
        accepted = lnet::start_burst(*stack_, *proxy_, {gets.data(), gets.size()});
    }
    if (accepted.refusal == Errc::ok) return accepted.count;
    give_back(Errand::of(run[accepted.count].user), 0, accepted.refusal, false);
    return accepted.count + 1;
}

void Exchange::receive(unsigned shard) noexcept {
    Ring<lnet::Returned>& returned = wiring_.pair(shard_, shard).returned;
    for (auto results = returned.peek(wiring_.window); !results.empty();
         results = returned.peek(wiring_.window)) {
        stack_->courier.take_back(results);
        returned.consume(results.size());
        neighbours_[shard].lent -= results.size();
    }
    // This ends, because the sender gets no more room until results have been rung for.
    Ring<Put>& forwarded = wiring_.pair(shard, shard_).forwarded;
    for (auto waiting = forwarded.peek(burst_size); !waiting.empty();
         waiting = forwarded.peek(burst_size)) {
        forwarded.consume(run_errands(waiting));
    }
}

bool Exchange::flush_all() noexcept {
    if (proxy_ != nullptr) {
        for (const Event& event : stack_->reporter.events(*proxy_)) {
            give_back(Errand::of(event.user), event.length, event.status, event.maybe_delivered);
        }
    }
    for (std::uint64_t left = std::exchange(unrung_, 0); left != 0; left &= left - 1) {
        const unsigned other = std::countr_zero(left);
        if (other == Mailbox::management) {
            host_.wake_management();
            continue;
        }
        neighbours_[other].forwarded.publish();
        neighbours_[other].returned.publish();
        if (wiring_.shard(other).mailbox.ring(shard_)) host_.wake_shard(other);
    }
    return true;
}

}  // namespace ulnet::runtime
