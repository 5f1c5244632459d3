#pragma once

#include <array>

#include "lnet/commands.hpp"
#include "lnet/peer.hpp"

namespace ulnet::lnet {

struct Operation;
struct Stack;

/// Multi-Rail: the local interfaces, the choice of a path for each message, and paths' health.
class Rails {
public:
    /// How much of a path a message leaves open.
    struct Demand {
        InterfaceId via = InterfaceId::any;
        bool exact_nid = false;
    };
    struct Choice {
        Path* path = nullptr;
        Nid destination;  ///< Not the path's remote NID if that is a gateway's.
        Errc failure = Errc::no_route;
    };

    explicit Rails(Stack& stack) noexcept : stack_{stack} {}

    const std::array<LocalInterface, max_interfaces>& interfaces() const noexcept {
        return interfaces_;
    }
    void change(const LocalInterface& interface) noexcept;
    bool is_local(Nid nid) const noexcept;

    /// `peer` must belong to this shard.
    Choice choose(Peer& peer, Demand demand) noexcept;
    /// Null unless a message that leaves the choice open can go directly, and now.
    Path* choose_unrouted(Peer& peer) noexcept;
    /// Of paths that are otherwise equal, this one now comes last.
    void note_use(Path& path) noexcept { path.last_used = ++uses_; }

    void connected(Path& path) noexcept;
    void troubled(Path& path, Errc error, bool final) noexcept;
    /// Starts the recovery pings that are due.
    void recover() noexcept;
    void probe_ended(Path& path, Errc status) noexcept;

private:
    Choice choose_direct(Peer& peer, Demand demand) noexcept;
    void evacuate(Path& path, Errc error, bool final) noexcept;
    bool reroute(Operation& operation, const Path& from, bool last_chance) noexcept;

    Stack& stack_;
    std::array<LocalInterface, max_interfaces> interfaces_;
    unsigned id_limit_ = 0;
    std::uint64_t uses_ = 0;
    List<Path, Recovering> recovering_;  ///< Spare rails that are unconnected or unhealthy.
};

}  // namespace ulnet::lnet
