#pragma once

/// \file
/// What management and a shard tell each other about peers, interfaces and routes.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <ulnet/message.hpp>
#include <ulnet/settings.hpp>

#include "lnet/ticket.hpp"

namespace ulnet::lnet {

/// The NIDs of one node, the primary first.
struct NidSet {
    std::uint32_t count = 0;
    std::array<Nid, max_peer_nids> nids;

    std::span<const Nid> all() const noexcept { return {nids.data(), count}; }
    bool contains(Nid nid) const noexcept { return std::ranges::find(all(), nid) != all().end(); }
    void add(Nid nid) noexcept { nids[count++] = nid; }
};

/// These NIDs are one node, and belong to this shard.
struct Placement {
    NidSet node;
    unsigned shard = 0;
    bool multi_rail = false, configured = false;
    Nid answers;  ///< The `subject` of the notice that this answers, if any.
};

struct LocalInterface {
    Nid nid;  ///< `any_nid` if there is none with this id.
    std::uint8_t id = 0;
    bool up = false;
    bool leaving = false;  ///< It is not advertised, and its connections are finishing their work.
    unsigned credits = 1;
    unsigned numa_distance = 0;
    std::uint64_t seniority = 0;  ///< The lowest is the primary's.

    bool exists() const noexcept { return nid != any_nid; }
};

struct RouteChange {
    RouteSettings route;
    bool add = true;
};

struct Notice {
    enum class Kind : std::uint8_t {
        locate,  ///< Whose is it? If nobody's, the asker's.
        group,   ///< It has said that it is one node with all of `node`.
        forget,
    };
    Kind kind;
    Nid subject;
    NidSet node;
};

/// Management and the other shards, as LNet sees them.
class Neighbours {
public:
    /// False if there is no room now.
    virtual bool tell(const Notice& notice) noexcept = 0;
    /// Room for at most `most`, and perhaps none. `send_errands` says how much of it was filled.
    virtual std::span<Put> room_for_errands(unsigned shard, std::size_t most) noexcept = 0;
    virtual void send_errands(unsigned shard, std::size_t count) noexcept = 0;
    virtual void cancel(unsigned shard, Errand errand) noexcept = 0;

protected:
    ~Neighbours() = default;
};

}  // namespace ulnet::lnet
