#include "runtime/exchange.hpp"

#include <bit>

namespace ulnet::runtime {
namespace {

using Verb = Forwarded::Kind;

constexpr std::size_t burst_size = 64;

std::uint32_t index_of(std::uint64_t handle) noexcept { return handle & PoolBase::index_mask; }
bool is_put(Verb kind) noexcept { return kind == Verb::put || kind == Verb::acked_put; }

std::uint32_t tag_of(unsigned origin, const Forwarded& forwarded) noexcept {
    return origin << PoolBase::index_bits | forwarded.queue;
}

void fill(Put& put, const Forwarded& from) noexcept {
    put.ack = from.kind == Verb::acked_put;
    put.header_data = from.header_data;
    put.payload = {from.data, from.length};
}

void fill(Get& get, const Forwarded& from) noexcept {
    get.exact = from.kind == Verb::exact_get;
    get.sink = {from.data, from.length};
}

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

bool Exchange::forward(unsigned shard, const lnet::Operation& operation) noexcept {
    Neighbour& neighbour = neighbours_[shard];
    if (neighbour.lent == wiring_.window) return false;
    ++neighbour.lent;
    const wire::LnetHeader& header = operation.header;
    const Verb put = operation.wants_receipt ? Verb::put : Verb::acked_put;
    const Verb get = operation.exact ? Verb::exact_get : Verb::get;
    neighbour.forwarded.next() = {.target = operation.peer,
                                  .match_bits = header.match_bits,
                                  .header_data = header.header_data,
                                  .data = operation.data,
                                  .length = operation.length,
                                  .offset = header.offset,
                                  .timeout_ms = operation.timeout_ms,
                                  .operation = index_of(operation.handle),
                                  .queue = index_of(operation.queue->handle),
                                  .kind = header.type == wire::LnetType::put ? put : get,
                                  .portal = static_cast<std::uint8_t>(header.portal),
                                  .via = operation.via};
    unrung_ |= std::uint64_t{1} << shard;
    return true;
}

void Exchange::cancel(unsigned shard, const lnet::EventQueue& queue) noexcept {
    neighbours_[shard].forwarded.next() = {.queue = index_of(queue.handle), .kind = Verb::cancel};
    unrung_ |= std::uint64_t{1} << shard;
}

void Exchange::give_back(unsigned origin, const Returned& result) noexcept {
    neighbours_[origin].returned.next() = result;
    unrung_ |= std::uint64_t{1} << origin;
}

/// Starts the leading operations that are of one queue and one kind, and returns how many.
template <class Request>
std::size_t Exchange::start_run(unsigned origin, std::span<const Forwarded> waiting) noexcept {
    constexpr bool put = std::is_same_v<Request, Put>;
    boost::container::static_vector<Request, burst_size> burst;
    for (const Forwarded& each : waiting) {
        if (each.kind == Verb::cancel || is_put(each.kind) != put ||
            each.queue != waiting.front().queue)
            break;
        Request& request = burst.emplace_back();
        request.target = each.target;
        request.portal = each.portal;
        request.via = each.via;
        request.timeout_ms = each.timeout_ms;
        request.match_bits = each.match_bits;
        request.offset = each.offset;
        request.user = std::uint64_t{origin} << 32 | each.operation;
        fill(request, each);
    }
    proxy_->tag = tag_of(origin, waiting.front());
    const Accepted accepted =
        lnet::start_burst(*stack_, *proxy_, std::span<const Request>{burst.data(), burst.size()});
    if (accepted.refusal == Errc::ok) return accepted.count;
    give_back(origin, {waiting[accepted.count].operation, 0, accepted.refusal, false});
    return accepted.count + 1;
}

void Exchange::receive(unsigned shard) noexcept {
    wiring_.pair(shard_, shard).returned.drain(wiring_.window, [&](const Returned& result) {
        --neighbours_[shard].lent;
        stack_->initiator.take_back(*stack_->operations.at(result.operation), result.status,
                                    result.length, result.maybe_delivered);
    });
    // This ends, because the sender gets no more room until results have been rung for.
    Ring<Forwarded>& ring = wiring_.pair(shard, shard_).forwarded;
    for (auto waiting = ring.peek(burst_size); !waiting.empty(); waiting = ring.peek(burst_size)) {
        const Forwarded& first = waiting.front();
        std::size_t taken = 1;
        if (first.kind == Verb::cancel) {
            stack_->reporter.cancel(*proxy_, tag_of(shard, first));
        } else {
            taken = is_put(first.kind) ? start_run<Put>(shard, waiting)
                                       : start_run<Get>(shard, waiting);
        }
        ring.consume(taken);
    }
}

bool Exchange::flush_all() noexcept {
    if (proxy_ != nullptr) {
        for (const Event& event : stack_->reporter.events(*proxy_)) {
            give_back(event.user >> 32, {static_cast<std::uint32_t>(event.user), event.length,
                                         event.status, event.maybe_delivered});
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
