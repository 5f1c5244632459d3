#pragma once

#include <cstdint>

#include <boost/intrusive/unordered_set_hook.hpp>

#include "lnd/connection.hpp"

namespace ulnet::lnet {

struct Peer;
struct OfPeer;
struct Recovering;
struct Due;

inline constexpr unsigned full_health = 1000;

/// A link, with how well it has been working. Health is kept for the pair, not for each end, so
/// that two interfaces which cannot reach each other do not spoil their other pairings.
struct Path : lnd::Link, Hook<OfPeer>, Hook<Recovering> {
    std::uint64_t handle;
    Peer* peer;
    std::uint32_t responses = 0;  ///< ACKs and REPLYs that are queued or on their way.
    unsigned health = full_health;
    bool failed = false;  ///< Since it was last connected.
    bool probing = false;
    std::uint8_t unanswered_probes = 0;
    Tick next_probe{};
    lnd::Standstill answer_wait, room_wait;
    std::uint64_t last_used = 0;
};

/// A shard's record of one remote NID. The records of one node form a ring.
struct Peer : boost::intrusive::unordered_set_base_hook<
                  boost::intrusive::link_mode<boost::intrusive::normal_link>>,
              Hook<Due> {
    enum class Place : std::uint8_t { unknown, asked, here, elsewhere };
    enum class Step : std::uint8_t { none, pinging, grouping, pushing };

    /// What is known of the whole node. Only the primary's is used.
    struct Traits {
        bool answered = false;  ///< It has told of itself.
        bool known = false;     ///< Discovery is over, so messages need not wait for it.
        bool multi_rail = false;
        bool takes_pushes = false;
        bool configured = false;
        std::uint32_t pushed = 0;  ///< The sequence number of ours that it has been sent.
    };

    Traits& node() const noexcept { return primary->traits; }
    bool has_nid(Nid wanted) const noexcept;

    Nid nid;
    /// Where messages go when there is no choice to make, as of `Peers::generation`.
    Path* only_path = nullptr;
    std::uint64_t only_path_generation = 0;
    Peer* primary = this;
    Peer* next_alias = this;

    std::uint64_t handle;
    Place place = Place::unknown;
    std::uint8_t owner = 0;
    Step step = Step::none;
    bool wants_ping = false, wants_push = false;
    bool named = false;  ///< By a match entry, now or earlier.
    std::uint8_t lost_pings = 0;
    Errc failure = Errc::ok;  ///< Of discovery, for the messages that are held.
    Traits traits;
    Tick last_obtained{};
    List<Path, OfPeer> paths;
    List<lnd::Carried> held;  ///< Operations that wait for placement, discovery or another shard.
};

/// Visits the records of all of a node's NIDs, starting with this one.
template <class AnyPeer, class Visit>
void for_each_alias(AnyPeer& peer, Visit&& visit) {
    AnyPeer* alias = &peer;
    do {
        visit(*alias);
        alias = alias->next_alias;
    } while (alias != &peer);
}

template <class Visit>
void for_each_path(Peer& peer, Visit&& visit) {
    for_each_alias(peer, [&](Peer& alias) { for_each_removable(alias.paths, visit); });
}

inline bool Peer::has_nid(Nid wanted) const noexcept {
    bool found = false;
    for_each_alias(*this, [&](const Peer& alias) { found = found || alias.nid == wanted; });
    return found;
}

}  // namespace ulnet::lnet
