// The public Shard, Queue and Entry: checks on what the application gives, then the shard's parts.

#include <limits>

#include "runtime/shard_core.hpp"

namespace ulnet {
namespace {

using runtime::ShardCore;

ShardCore& core(Shard& shard) noexcept { return static_cast<ShardCore&>(shard); }
const ShardCore& core(const Shard& shard) noexcept { return static_cast<const ShardCore&>(shard); }

bool is_open_portal(unsigned portal) noexcept { return portal != 0 && portal < portal_count; }

Errc check(const Match& match, lnet::Stack& stack) noexcept {
    const std::size_t size = match.buffer.size();
    if (size > std::numeric_limits<std::uint32_t>::max()) return Errc::too_large;
    if (!is_open_portal(match.portal) || match.threshold == 0 || match.max_size > size) {
        return Errc::invalid_argument;
    }
    if (!stack.engine.usable(match.buffer.data(), size)) return Errc::unregistered_memory;
    const lnet::Peer* peer = match.peer == any_nid ? nullptr : stack.peers.find(match.peer);
    return peer != nullptr && peer->place == lnet::Peer::Place::elsewhere ? Errc::wrong_shard
                                                                          : Errc::ok;
}

}  // namespace

unsigned Shard::index() const noexcept { return core(*this).stack_.shard; }

Outcome<Queue> Shard::open() noexcept {
    if (core(*this).forked_) return tl::unexpected{Errc::forked};
    lnet::EventQueue* queue = core(*this).stack_.queues.make();
    if (queue == nullptr) return tl::unexpected{Errc::exhausted};
    return Queue{core(*this), *queue};
}

bool Shard::poll() noexcept { return core(*this).poll_now(); }

bool Shard::wait(std::chrono::nanoseconds limit) noexcept {
    ShardCore& shard = core(*this);
    if (shard.poll_now()) return true;
    if (!shard.forked_ && !shard.in_pass_) shard.host_.rest(shard, limit);
    return false;
}

void Shard::flush() noexcept { core(*this).flush_now(); }

Tick Shard::now() const noexcept { return core(*this).stack_.now(); }

Tick Shard::read_clock() const noexcept { return core(*this).host_.read_clock(); }

void Shard::wake_at(Tick when) noexcept { core(*this).alarm_ = std::min(core(*this).alarm_, when); }

bool Shard::stopping() const noexcept {
    return core(*this).stopping_.load(std::memory_order_relaxed) || core(*this).forked_;
}

Errc Shard::add(Service& service) noexcept {
    auto& services = core(*this).services_;
    if (std::ranges::find(services, &service) != services.end()) return Errc::already_exists;
    if (const auto vacant = std::ranges::find(services, nullptr); vacant != services.end()) {
        *vacant = &service;
    } else if (services.size() < services.capacity()) {
        services.push_back(&service);
    } else {
        return Errc::exhausted;
    }
    return Errc::ok;
}

void Shard::remove(Service& service) noexcept {
    for (Service*& each : core(*this).services_) {
        if (each == &service) each = nullptr;
    }
}

Errc Shard::set_lazy(unsigned portal, bool lazy) noexcept {
    if (core(*this).forked_) return Errc::forked;
    if (!is_open_portal(portal)) return Errc::invalid_argument;
    core(*this).stack_.responder.set_lazy(portal, lazy);
    return Errc::ok;
}

std::optional<unsigned> Shard::locate(Nid peer) noexcept {
    lnet::Stack& stack = core(*this).stack_;
    lnet::Peer* record = peer == any_nid ? nullptr : stack.peers.obtain(peer, now());
    if (record == nullptr || record->place == lnet::Peer::Place::asked) return std::nullopt;
    if (record->place != lnet::Peer::Place::unknown) return record->owner;
    stack.discovery.attend(*record);
    return std::nullopt;
}

Nid Shard::nid(InterfaceId interface) const noexcept {
    const lnet::LocalInterface* found = nullptr;
    for (const lnet::LocalInterface& each : core(*this).stack_.rails.interfaces()) {
        if (!each.exists() || (interface != InterfaceId::any && interface != InterfaceId{each.id}))
            continue;
        if (found == nullptr || each.seniority < found->seniority) found = &each;
    }
    return found != nullptr ? found->nid : any_nid;
}

Counters Shard::counters() const noexcept {
    Counters counters;
    for_each_counter([](const char*, auto& value, const Counter& live) { value = live.get(); },
                     counters, core(*this).stack_.counters);
    return counters;
}

void Entry::unlink() noexcept {
    if (portals_ != nullptr) std::exchange(portals_, nullptr)->unlink(handle_);
}

Errc Queue::refusal() const noexcept {
    if (events_ == nullptr) return Errc::invalid_argument;
    return shard_->forked_ ? Errc::forked : Errc::ok;
}

Accepted Queue::put(std::span<const Put> burst) noexcept {
    if (const Errc error = refusal(); error != Errc::ok) return {0, error};
    return lnet::start_burst(shard_->stack_, *events_, burst);
}

Accepted Queue::get(std::span<const Get> burst) noexcept {
    if (const Errc error = refusal(); error != Errc::ok) return {0, error};
    return lnet::start_burst(shard_->stack_, *events_, burst);
}

Outcome<Entry> Queue::attach(const Match& match) noexcept {
    if (const Errc error = refusal(); error != Errc::ok) return tl::unexpected{error};
    lnet::Stack& stack = shard_->stack_;
    if (const Errc error = check(match, stack); error != Errc::ok) return tl::unexpected{error};
    lnet::MatchEntry* entry = stack.portals.attach(*events_, match);
    if (entry == nullptr) return tl::unexpected{Errc::exhausted};
    if (match.peer != any_nid) {
        shard_->locate(match.peer);
        if (lnet::Peer* peer = stack.peers.find(match.peer)) peer->named = true;
    }
    stack.responder.offer_waiting(*entry);
    return Entry{stack.portals, entry->handle};
}

std::span<const Event> Queue::events() noexcept {
    return refusal() == Errc::ok ? shard_->stack_.reporter.events(*events_)
                                 : std::span<const Event>{};
}

std::span<const Event> Queue::poll() noexcept {
    if (events_ != nullptr) shard_->poll_now();
    return events();
}

std::span<const Event> Queue::wait(std::chrono::nanoseconds limit) noexcept {
    if (events_ == nullptr || events_->has_events() || events_->has_finished()) return poll();
    shard_->wait(limit);
    return events();
}

void Queue::cancel() noexcept {
    if (refusal() == Errc::ok) shard_->stack_.reporter.cancel(*events_);
}

void Queue::close() noexcept {
    if (events_ != nullptr) shard_->close(*std::exchange(events_, nullptr));
}

}  // namespace ulnet
