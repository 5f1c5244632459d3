#pragma once

#include <memory>
#include <span>

#include <boost/intrusive/unordered_set.hpp>

#include "base/pool.hpp"
#include "lnet/commands.hpp"
#include "lnet/peer.hpp"

namespace ulnet::lnet {

/// A shard's records of remote NIDs and of the paths to them. Idle ones give way to new ones.
class Peers {
public:
    Peers(Pool<Peer> peers, Pool<Path> paths, Neighbours& neighbours);

    Peer* find(Nid nid) noexcept {
        const auto found = table_.find(nid);
        return found == table_.end() ? nullptr : &*found;
    }
    /// Finds or makes it. It is safe from eviction for as long as the time is `now`.
    Peer* obtain(Nid nid, Tick now) noexcept;
    static Path* find_path(Peer& peer, unsigned interface) noexcept {
        for (Path& path : peer.paths) {
            if (path.interface == interface) return &path;
        }
        return nullptr;
    }
    Path* find_path(Nid remote, unsigned interface) noexcept {
        Peer* peer = find(remote);
        return peer == nullptr ? nullptr : find_path(*peer, interface);
    }
    Path* obtain_path(Peer& peer, const LocalInterface& local, Tick now) noexcept;
    void destroy(Path& path) noexcept;

    /// Makes these records one node, apart from any other. The first is its primary.
    void group(std::span<Peer* const> members) noexcept;

    /// Null unless the peer is known to have no other, and nothing is held for it.
    Path* only_path(const Peer& peer) const noexcept {
        return peer.only_path_generation == generation_ ? peer.only_path : nullptr;
    }
    /// Changes whenever a choice of path may have.
    std::uint64_t generation() const noexcept { return generation_; }
    void invalidate_choices() noexcept { ++generation_; }

    Pool<Peer>& pool() noexcept { return peers_; }
    Pool<Path>& paths() noexcept { return paths_; }

private:
    struct NidOf {
        using type = Nid;
        Nid operator()(const Peer& peer) const noexcept { return peer.nid; }
    };
    struct Hash {
        std::size_t operator()(Nid nid) const noexcept {
            return nid.value * 0x9e3779b97f4a7c15 >> 32;
        }
    };
    using Table = boost::intrusive::unordered_set<Peer, boost::intrusive::key_of_value<NidOf>,
                                                  boost::intrusive::hash<Hash>,
                                                  boost::intrusive::power_2_buckets<true>>;

    bool evict_one(Tick now) noexcept;

    std::uint64_t generation_ = 1;
    Pool<Peer> peers_;
    Pool<Path> paths_;
    std::unique_ptr<Table::bucket_type[]> buckets_;
    Table table_;
    std::uint32_t eviction_cursor_ = 0;
    Neighbours& neighbours_;
};

}  // namespace ulnet::lnet
