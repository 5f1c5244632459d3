#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/pool.hpp"
#include "lnet/event_queue.hpp"
#include "lnet/peer.hpp"

namespace ulnet::lnet {

/// What a request is matched by.
struct Key {
    std::uint32_t portal;
    std::uint64_t match_bits;
    Access operation;
    std::uint32_t pid;
    Nid source;
    const Peer* peer;  ///< The source's record, if it has one.
};

/// A shard's match entries. Those without ignore bits are found in constant time.
class Portals {
public:
    explicit Portals(Pool<MatchEntry> entries);

    /// Null if there is no entry left.
    MatchEntry* attach(EventQueue& queue, const Match& match) noexcept;
    void unlink(std::uint64_t handle) noexcept;
    void unlink_all(const EventQueue& queue) noexcept;
    /// For an entry whose last event has been made.
    void destroy(MatchEntry& entry) noexcept;

    /// The entry that decides the request's fate, or null. The portal must exist.
    [[gnu::always_inline]] MatchEntry* find(const Key& key) noexcept {
        MatchEntry* entry = find_quickly(key.portal, key.match_bits, key.operation);
        return entry != nullptr ? entry : search(key);
    }
    /// As `find`, but it looks in one place only, and is null if that does not settle it.
    [[gnu::always_inline]] MatchEntry* find_quickly(std::uint32_t portal, std::uint64_t match_bits,
                                                    Access operation) noexcept {
        const Portal& table = portals_[portal];
        List<MatchEntry>& chain =
            table.masked.empty() ? bucket(portal, match_bits, any_nid) : portals_[portal].masked;
        if (table.named != 0 || chain.empty()) return nullptr;
        MatchEntry& entry = chain.front();
        const std::uint64_t ignored = table.masked.empty() ? 0 : entry.ignore_bits;
        const bool settled = ((entry.match_bits ^ match_bits) & ~ignored) == 0 &&
                             entry.portal == portal && entry.open && entry.serves(operation);
        return settled ? &entry : nullptr;
    }
    static bool matches(const MatchEntry& entry, const Key& key) noexcept;

    /// Charges a request to the entry, which may exhaust it.
    [[gnu::always_inline]] void charge(MatchEntry& entry, Claim claim) noexcept {
        if (entry.plain) return;
        entry.local_offset = claim.offset + claim.length;
        if (entry.threshold > 0) --entry.threshold;
        if (!entry.exhausted()) return;
        withdraw(entry);
        entry.unlinking = entry.auto_unlink;
    }

    Pool<MatchEntry>& pool() noexcept { return entries_; }

private:
    struct Portal {
        List<MatchEntry> masked;  ///< Those with ignore bits.
        std::uint32_t named = 0;  ///< Those without that name a peer.
    };

    List<MatchEntry>& bucket(std::uint32_t portal, std::uint64_t match_bits, Nid peer) noexcept {
        const std::uint64_t key = match_bits + (std::uint64_t{portal} << 40) + ~peer.value * mixer;
        return buckets_[key * mixer >> bucket_shift_];
    }
    MatchEntry* search(Key key) noexcept;
    MatchEntry* search_bucket(const Key& key, Nid peer) noexcept;
    void withdraw(MatchEntry& entry) noexcept;
    void unlink(MatchEntry& entry) noexcept;

    static constexpr std::uint64_t mixer = 0x9e3779b97f4a7c15;

    unsigned bucket_shift_;
    std::unique_ptr<List<MatchEntry>[]> buckets_;
    std::array<Portal, portal_count> portals_;
    std::int64_t attached_ = 0;
    Pool<MatchEntry> entries_;
};

}  // namespace ulnet::lnet
