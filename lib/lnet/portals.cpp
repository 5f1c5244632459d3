#include "lnet/portals.hpp"

#include <bit>

namespace ulnet::lnet {
namespace {

bool is_named(const MatchEntry& entry) noexcept {
    return entry.ignore_bits == 0 && entry.peer != any_nid;
}

}  // namespace

Portals::Portals(Pool<MatchEntry> entries)
    : bucket_shift_{static_cast<unsigned>(
          std::countl_zero(std::uint64_t{entries.status().capacity - 1U} | 1))},
      buckets_{std::make_unique<List<MatchEntry>[]>(std::size_t{1} << (64 - bucket_shift_))},
      entries_{std::move(entries)} {}

MatchEntry* Portals::attach(EventQueue& queue, const Match& match) noexcept {
    MatchEntry* entry = entries_.make();
    if (entry == nullptr) return nullptr;
    entry->match_bits = match.match_bits;
    entry->data = match.buffer.data();
    entry->queue = &queue;
    entry->user = match.user;
    entry->size = match.buffer.size();
    entry->portal = match.portal;
    entry->access = match.access;
    entry->open = match.peer == any_nid && match.pid == any_pid;
    entry->plain = match.manage_remote && match.threshold < 0 && match.max_size == 0;
    entry->shortcuts = 0;
    if (entry->open && entry->plain) {
        if (entry->serves(Access::put))
            entry->shortcuts |= match.ack ? plain_put | acked_put : plain_put;
        if (entry->serves(Access::get)) entry->shortcuts |= plain_get;
    }
    entry->manage_remote = match.manage_remote;
    entry->truncate = match.truncate;
    entry->ack = match.ack;
    entry->auto_unlink = match.auto_unlink;
    entry->ignore_bits = match.ignore_bits;
    entry->peer = match.peer;
    entry->order = match.first ? -++attached_ : ++attached_;
    entry->pid = match.pid;
    entry->max_size = match.max_size;
    entry->threshold = match.threshold;
    ++queue.outstanding;

    Portal& portal = portals_[match.portal];
    List<MatchEntry>& chain =
        match.ignore_bits != 0 ? portal.masked : bucket(match.portal, match.match_bits, match.peer);
    chain.insert(match.first ? chain.begin() : chain.end(), *entry);
    if (is_named(*entry)) ++portal.named;
    return entry;
}

void Portals::withdraw(MatchEntry& entry) noexcept {
    if (!listed(entry)) return;
    leave(entry);
    if (is_named(entry)) --portals_[entry.portal].named;
}

void Portals::unlink(MatchEntry& entry) noexcept {
    if (entry.unlinking) return;
    withdraw(entry);
    entry.unlinking = true;
    if (entry.busy == 0) entry.queue->unlinked.push_back(entry);
}

void Portals::unlink(std::uint64_t handle) noexcept {
    if (MatchEntry* entry = entries_.find(handle)) unlink(*entry);
}

void Portals::unlink_all(const EventQueue& queue) noexcept {
    entries_.for_each([&](MatchEntry& entry) {
        if (entry.queue == &queue) unlink(entry);
    });
}

void Portals::unlink_for(const Peer& peer) noexcept {
    entries_.for_each([&](MatchEntry& entry) {
        if (entry.peer != peer.nid || entry.unlinking) return;
        entry.why_unlinked = Errc::wrong_shard;
        unlink(entry);
    });
}

void Portals::destroy(MatchEntry& entry) noexcept {
    --entry.queue->outstanding;
    entries_.destroy(entry);
}

bool Portals::matches(const MatchEntry& entry, const Key& key) noexcept {
    if (((entry.match_bits ^ key.match_bits) & ~entry.ignore_bits) != 0 ||
        entry.portal != key.portal || !entry.serves(key.operation) ||
        (entry.pid != any_pid && entry.pid != key.pid)) {
        return false;
    }
    return entry.peer == any_nid || entry.peer == key.source ||
           (key.peer != nullptr && key.peer->has_nid(entry.peer));
}

MatchEntry* Portals::search_bucket(const Key& key, Nid peer) noexcept {
    List<MatchEntry>& chain = bucket(key.portal, key.match_bits, peer);
    bool passed_a_rival = false;
    for (MatchEntry& entry : chain) {
        if (entry.match_bits != key.match_bits || entry.portal != key.portal ||
            entry.peer != peer) {
            continue;
        }
        if (!matches(entry, key)) {
            passed_a_rival = true;
            continue;
        }
        // At the front, a Glance has it next time. Only entries of one key have an order.
        if (!passed_a_rival) {
            leave(entry);
            chain.push_front(entry);
        }
        return &entry;
    }
    return nullptr;
}

MatchEntry* Portals::search(Key key) noexcept {
    Portal& portal = portals_[key.portal];
    for (MatchEntry& entry : portal.masked) {
        if (matches(entry, key)) return &entry;
    }
    MatchEntry* best = search_bucket(key, any_nid);
    if (portal.named == 0) return best;
    const auto consider = [&](Nid nid) {
        MatchEntry* entry = search_bucket(key, nid);
        if (entry != nullptr && (best == nullptr || entry->order < best->order)) best = entry;
    };
    if (key.peer == nullptr) {
        consider(key.source);
    } else {
        for_each_alias(*key.peer, [&](const Peer& alias) { consider(alias.nid); });
    }
    return best;
}

}  // namespace ulnet::lnet
