#include "lnet/peers.hpp"

#include <bit>

namespace ulnet::lnet {
namespace {

/// How many records one eviction looks at, so that a table of busy peers cannot stall a pass.
constexpr unsigned eviction_reach = 256;

std::size_t bucket_count(const Pool<Peer>& peers) { return std::bit_ceil(peers.status().capacity); }

bool evictable(Peer& peer, Tick now) noexcept {
    bool idle = true;
    for_each_alias(peer, [&](const Peer& alias) {
        idle = idle && alias.last_obtained != now && alias.step == Peer::Step::none &&
               alias.place != Peer::Place::asked && alias.held.empty() && !listed<Due>(alias);
    });
    for_each_path(peer, [&](const Path& path) { idle = idle && path.unused(); });
    return idle;
}

/// Takes it out of its node, whose other records stay together.
void separate(Peer& peer) noexcept {
    Peer* before = &peer;
    while (before->next_alias != &peer) before = before->next_alias;
    if (before == &peer) return;
    before->next_alias = peer.next_alias;
    peer.traits = peer.node();
    if (peer.primary == &peer) {
        Peer* heir = peer.next_alias;
        heir->traits = peer.traits;
        for_each_alias(*heir, [&](Peer& alias) { alias.primary = heir; });
    }
    peer.primary = peer.next_alias = &peer;
}

}  // namespace

Peers::Peers(Pool<Peer> peers, Pool<Path> paths, Neighbours& neighbours)
    : peers_{std::move(peers)},
      paths_{std::move(paths)},
      buckets_{std::make_unique<Table::bucket_type[]>(bucket_count(peers_))},
      table_{Table::bucket_traits{buckets_.get(), bucket_count(peers_)}},
      neighbours_{neighbours} {}

Peer* Peers::obtain(Nid nid, Tick now) noexcept {
    Peer* peer = find(nid);
    if (peer == nullptr) {
        if (!peers_.available() && !(peers_.full() && evict_one(now))) return nullptr;
        peer = peers_.make();
        if (peer == nullptr) return nullptr;
        peer->nid = nid;
        table_.insert(*peer);
    }
    peer->last_obtained = now;
    return peer;
}

Path* Peers::obtain_path(Peer& peer, const LocalInterface& local, Tick now) noexcept {
    if (Path* path = find_path(peer, local.id)) return path;
    peer.last_obtained = now;
    while (paths_.full() && evict_one(now)) {
    }
    Path* path = paths_.make();
    if (path == nullptr) return nullptr;
    path->peer = &peer;
    path->local = local.nid;
    path->remote = peer.nid;
    path->interface = local.id;
    path->misplaced = peer.place == Peer::Place::elsewhere;
    path->misplaced_since = now;
    peer.paths.push_back(*path);
    return path;
}

void Peers::destroy(Path& path) noexcept {
    paths_.destroy(path);
    invalidate_choices();
}

bool Peers::evict_one(Tick now) noexcept {
    for (unsigned looks = 0; looks < eviction_reach; ++looks) {
        Peer* peer = peers_.at(eviction_cursor_++ % peers_.index_limit());
        if (peer == nullptr || !evictable(*peer, now)) continue;
        if (peer->place == Peer::Place::here &&
            !neighbours_.tell({.kind = Notice::Kind::forget, .subject = peer->nid})) {
            return false;
        }
        for_each_path(*peer, [&](Path& path) { destroy(path); });
        Peer* next = std::exchange(peer->next_alias, nullptr);
        while (Peer* alias = next) {
            next = alias->next_alias;
            table_.erase(table_.iterator_to(*alias));
            peers_.destroy(*alias);
        }
        return true;
    }
    return false;
}

void Peers::group(std::span<Peer* const> members) noexcept {
    Peer& primary = *members.front();
    Peer::Traits traits;
    for (Peer* member : members) {
        if (member->node().answered && !traits.known) traits = member->node();
    }
    for (Peer* member : members) separate(*member);
    primary.traits = traits;
    for (std::size_t i = 0; i < members.size(); ++i) {
        members[i]->primary = &primary;
        members[i]->next_alias = members[(i + 1) % members.size()];
    }
    invalidate_choices();
}

}  // namespace ulnet::lnet
