#pragma once

#include <array>
#include <span>

#include "lnet/commands.hpp"
#include "lnet/operation.hpp"
#include "lnet/peer.hpp"
#include "wire/ping_info.hpp"

namespace ulnet::lnet {

struct Stack;

/// Learns where a peer belongs and what its NIDs are, and tells it this node's.
///
///     locate -> placed -> ping -> group -> placed -> push -> known
///
/// Events only change a record and make it due; `run` takes the next step. So nothing recurses.
class Discovery {
public:
    /// The sink length of a ping.
    static constexpr std::uint32_t reply_room = wire::ping_info_size(max_peer_nids);

    explicit Discovery(Stack& stack) noexcept : stack_{stack} {}

    /// Whether messages that leave the choice of a path open may go to the peer.
    bool lets_pass(const Peer& peer) const noexcept;
    void attend(Peer& peer) noexcept {
        if (!listed<Due>(peer)) due_.push_back(peer);
    }
    /// Pings it, unless that is under way. Traffic to a known peer goes on meanwhile.
    void refresh(Peer& peer) noexcept;
    static bool busy_with(const Peer& peer) noexcept;
    /// Asks management again whose it is.
    void doubt_place(Peer& peer) noexcept;

    bool has_work() const noexcept { return !due_.empty(); }
    /// Returns whether anything moved.
    bool run() noexcept;

    void place(const Placement& placement) noexcept;
    void connected(Path& path, bool restarted) noexcept;
    /// `reply` is a ping's, if it has succeeded.
    void probe_ended(const Operation& probe, Errc status,
                     std::span<const std::byte> reply) noexcept;
    void take_push(Nid source, std::span<const std::byte> info) noexcept;

    /// This node's interfaces or settings have changed.
    void announce() noexcept;
    /// This node's ping info, as a peer on that net may see it.
    std::span<std::byte> info_for(Net net) noexcept;

private:
    struct View {
        std::uint32_t size = 0;
        std::array<std::byte, wire::ping_info_size(max_interfaces)> bytes;
    };

    bool advance(Peer& peer) noexcept;
    void take_next_step(Peer& peer) noexcept;
    void learn(Peer& peer, const wire::PingInfo& info) noexcept;
    void leave_dead_rails(Peer& peer, const wire::PingInfo& info) noexcept;
    void push_if_stale(Peer& peer) noexcept;

    Stack& stack_;
    List<Peer, Due> due_;
    std::uint32_t sequence_ = 0;
    std::array<View, 2> views_;  ///< For RDMA peers, and for shm peers.
};

}  // namespace ulnet::lnet
