#include "runtime/shard_core.hpp"

#include <bit>

namespace ulnet::runtime {
namespace {

/// Orders are spread over passes, so that a thousand new peers do not hold up traffic.
constexpr unsigned orders_per_pass = 64;
/// Just after traffic an answer is likely, and reading the clock takes as long as several looks
/// for it. So in a conversation, and in idle passes for this long, a pass looks so many times.
constexpr Tick expectant_spell = std::chrono::microseconds{2};
constexpr unsigned expectant_polls = 32;

template <class... Cases>
struct Overloaded : Cases... {
    using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace

ShardCore::ShardCore(lnet::Pools pools, const Surroundings& surroundings)
    : host_{surroundings.host},
      rings_{surroundings.wiring.shard(surroundings.index)},
      exchange_{surroundings.index, surroundings.wiring, surroundings.host},
      stack_{std::move(pools),
             {surroundings.index, surroundings.limits.operations, exchange_, exchange_,
              surroundings.regions, surroundings.bounce}} {
    exchange_.serve(stack_);
    stack_.engine.set_time(last_busy_ = host_.read_clock());
}

bool ShardCore::poll_now() noexcept {
    if (forked_ || in_pass_) [[unlikely]] {
        return false;
    }
    // Open frames leave before even the clock is read.
    const bool flushed = !stack_.engine.has_timed_work() && flush_all();
    if (flushed) last_busy_ = stack_.now();
    const std::uint64_t sent = stack_.counters.send_count.get(),
                        received = stack_.counters.recv_count.get();
    const bool sent_one = sent - std::exchange(sent_at_last_poll_, sent) == 1;
    const bool received_one = received - std::exchange(received_at_last_poll_, received) == 1;
    const bool conversing = sent_one && received_one;
    const bool expecting = conversing || (!was_busy_ && !flushed && quiet_for() < expectant_spell);
    return step(host_.read_clock(), expecting ? expectant_polls : 1) || flushed;
}

void ShardCore::flush_now() noexcept {
    if (forked_) return;
    if (stack_.engine.has_timed_work() && !in_pass_) stack_.engine.set_time(host_.read_clock());
    if (flush_all()) last_busy_ = stack_.now();
}

bool ShardCore::step(Tick now, unsigned polls) noexcept {
    if (was_busy_) stack_.counters.busy_ns += (now - stack_.now()).count();
    ++stack_.counters.passes;
    stack_.engine.set_time(now);
    if (alarm_ <= now) alarm_ = Tick::max();

    in_pass_ = true;
    const std::uint64_t received = stack_.counters.recv_count.get();
    bool busy = progress(polls);
    stack_.heard_one = stack_.counters.recv_count.get() - received == 1;
    if (!services_.empty()) busy = run_services() || busy;
    if (!tasks_.empty()) busy = run_tasks() || busy;
    busy = flush_all() || busy;
    in_pass_ = false;

    was_busy_ = busy;
    if (busy) last_busy_ = now;
    return busy;
}

/// A pass without the application's code, which may be the caller.
[[gnu::always_inline]] inline bool ShardCore::progress(unsigned polls) noexcept {
    bool busy = flush_all();
    if (rings_.mailbox.has_mail()) [[unlikely]] {
        read_mail();
        busy = true;
    }
    busy = stack_.engine.poll(polls) || busy;
    busy = stack_.run_timers() || busy;
    if (stack_.discovery.has_work()) [[unlikely]] {
        busy = stack_.discovery.run() || busy;
    }
    if (!closing_.empty()) [[unlikely]] {
        drain_closing();
    }
    return busy;
}

void ShardCore::read_mail() noexcept {
    for (std::uint64_t senders = rings_.mailbox.take(); senders != 0;) {
        // Management first: the others' operations may rest on what it has said.
        const unsigned sender = std::bit_width(senders) - 1;
        senders ^= std::uint64_t{1} << sender;
        if (sender != Mailbox::management) {
            exchange_.receive(sender);
        } else if (rings_.orders.drain(orders_per_pass, [&](const Order& order) { obey(order); }) ==
                   orders_per_pass) {
            rings_.mailbox.ring(sender);
        }
    }
}

void ShardCore::obey(const Order& order) noexcept {
    std::visit(
        Overloaded{
            [&](const lnd::Command& command) { stack_.engine.handle(command); },
            [&](const lnet::Placement& placement) { stack_.discovery.place(placement); },
            [&](const lnet::LocalInterface& interface) {
                stack_.rails.change(interface);
                stack_.discovery.announce();
            },
            [&](const lnet::RouteChange& change) { stack_.routes.change(change); },
            [&](const GlobalSettings& global) { stack_.configure(global); },
            [&](Starvation starvation) { stack_.starve(starvation.pool, starvation.starved); },
            [&](ShardTask* task) { tasks_.push_back(*task); },
        },
        order);
}

bool ShardCore::run_services() noexcept {
    bool busy = false, removed = false;
    // By index, because a service may add another.
    for (std::size_t i = 0; i < services_.size(); ++i) {  // NOLINT(modernize-loop-convert)
        if (services_[i] != nullptr) busy = services_[i]->poll(*this) || busy;
        removed = removed || services_[i] == nullptr;
    }
    if (removed)
        services_.erase(std::remove(services_.begin(), services_.end(), nullptr), services_.end());
    return busy;
}

bool ShardCore::run_tasks() noexcept {
    List<ShardTask> turn;
    turn.swap(tasks_);
    bool finished = false;
    while (ShardTask* task = take_first(turn)) {
        if (task->run(*this)) {
            finished = true;
        } else {
            tasks_.push_back(*task);
        }
    }
    return finished;
}

void ShardCore::drain_closing() noexcept {
    for_each_removable(closing_, [&](lnet::EventQueue& queue) {
        while (!stack_.reporter.events(queue).empty()) {
        }
        if (queue.outstanding == 0) stack_.queues.destroy(queue);
    });
}

void ShardCore::close(lnet::EventQueue& queue) noexcept {
    if (forked_) return;
    const std::uint64_t handle = queue.handle;
    stack_.reporter.cancel(queue);
    closing_.push_back(queue);
    drain_closing();
    while (stack_.queues.find(handle) != nullptr) {
        stack_.engine.set_time(host_.read_clock());
        const bool busy = progress(1);
        if (flush_all() || busy) last_busy_ = stack_.now();
        drain_closing();
        // Even when busy: the work may be to retry a ring that only management can empty.
        if (stack_.queues.find(handle) != nullptr && !host_.rest(*this, Tick::max())) return;
    }
}

Tick ShardCore::next_deadline() const noexcept {
    return exchange_.has_work() ? stack_.now() : std::min(alarm_, stack_.next_deadline());
}

bool ShardCore::arm() noexcept {
    bool may_sleep = rings_.mailbox.fall_asleep();
    wake_fds_.clear();
    for (driver::Queue* queue : stack_.engine.queues()) {
        if (queue == nullptr) continue;
        wake_fds_.push_back(queue->wake_fd());
        may_sleep = queue->arm() && may_sleep;
    }
    if (may_sleep) ++stack_.counters.sleeps;
    return may_sleep;
}

void ShardCore::disarm() noexcept {
    rings_.mailbox.wake_up();
    for (driver::Queue* queue : stack_.engine.queues()) {
        if (queue != nullptr) queue->disarm();
    }
}

void ShardCore::rediscover(Nid peer) noexcept {
    if (lnet::Peer* record = stack_.peers.obtain(peer, stack_.now()))
        stack_.discovery.refresh(*record);
}

bool ShardCore::discovering(Nid peer) noexcept {
    const lnet::Peer* record = stack_.peers.find(peer);
    return record != nullptr && lnet::Discovery::busy_with(*record);
}

}  // namespace ulnet::runtime
