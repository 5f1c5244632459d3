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
    /// Ends the entries that name a peer which has gone to another shard.
    void unlink_for(const Peer& peer) noexcept;
    /// For an entry whose last event has been made.
    void destroy(MatchEntry& entry) noexcept;

    /// Looks for one portal's entries in one place only. It is valid until an entry comes or goes.
    class Glance {
    public:
        /// The entry that comes first for these bits, whoever asks, or null if that is not clear.
        [[gnu::always_inline]] MatchEntry* operator()(std::uint64_t match_bits) const noexcept {
            List<MatchEntry>& chain = chain_of(match_bits);
            if (chain.empty()) return nullptr;
            MatchEntry& entry = chain.front();
            return ((entry.match_bits ^ match_bits) & cared_) == 0 && entry.portal == portal_
                       ? &entry
                       : nullptr;
        }
        [[gnu::always_inline]] void prefetch(std::uint64_t match_bits) const noexcept {
            __builtin_prefetch(chain_of(match_bits).begin().pointed_node());
        }
        /// Whether both would be given the same entry.
        [[gnu::always_inline]] bool alike(std::uint64_t one, std::uint64_t other) const noexcept {
            return ((one ^ other) & cared_) == 0;
        }

    private:
        friend Portals;
        [[gnu::always_inline]] List<MatchEntry>& chain_of(std::uint64_t match_bits) const noexcept {
            return chains_[((match_bits & spread_) + salt_) * mixer >> shift_];
        }

        List<MatchEntry>* chains_;
        std::uint64_t spread_ = 0, salt_ = 0, cared_ = ~std::uint64_t{0};
        unsigned shift_;
        std::uint8_t portal_;
    };
    /// The portal must exist.
    [[gnu::always_inline]] Glance glance(std::uint32_t portal) noexcept {
        Portal& table = portals_[portal];
        Glance glance;
        glance.portal_ = portal;
        glance.shift_ = bucket_shift_;
        glance.chains_ = &table.masked;
        if (!table.masked.empty()) {
            glance.cared_ = ~table.masked.front().ignore_bits;
        } else if (table.named == 0) {
            glance.chains_ = buckets_.get();
            glance.spread_ = ~std::uint64_t{0};
            glance.salt_ = salt_of(portal, any_nid);
        }
        return glance;
    }
    /// The entry that decides the request's fate, or null. The portal must exist.
    [[gnu::always_inline]] MatchEntry* find(const Key& key) noexcept {
        MatchEntry* entry = glance(key.portal)(key.match_bits);
        return entry != nullptr && entry->open && entry->serves(key.operation) ? entry
                                                                               : search(key);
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

    static std::uint64_t salt_of(std::uint32_t portal, Nid peer) noexcept {
        return (std::uint64_t{portal} << 40) + ~peer.value * mixer;
    }
    List<MatchEntry>& bucket(std::uint32_t portal, std::uint64_t match_bits, Nid peer) noexcept {
        return buckets_[(match_bits + salt_of(portal, peer)) * mixer >> bucket_shift_];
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
