#pragma once

#include <span>

#include "lnd/connection.hpp"

namespace ulnet::lnd {

enum class Taken : std::uint8_t {
    yes,
    later,  ///< There is no room for it. It is offered again after `Engine::wake`.
    malformed,
};

/// LNet, as the LND sees it.
class Upper {
public:
    /// Null if there is no room for another peer.
    virtual Link* link_for(unsigned interface, Nid remote, bool create) noexcept = 0;
    /// `restarted`: the peer is not the incarnation that was there before.
    virtual void link_up(Link& link, bool restarted) noexcept = 0;
    /// A connection or a dial has failed. If `final`, the backlog must be withdrawn.
    virtual void link_troubled(Link& link, Errc error, bool final) noexcept = 0;

    virtual Taken receive(Link& link, const wire::LnetHeader& header,
                          const std::byte* payload) noexcept = 0;
    /// Takes a packed frame's records from `frame.position` on, and moves that past them.
    virtual Taken receive_records(Connection& connection, Frame& frame) noexcept = 0;

    /// For a peer's rendezvous request. Null if there is no room for it now.
    virtual Transfer* make_transfer(Link& link, const wire::LnetHeader& header) noexcept = 0;
    /// `Engine::answer` must follow, now or later, unless the result is `malformed`.
    virtual Taken requested(Transfer& transfer) noexcept = 0;

    /// The LND has let go of it. For a GET that succeeds, the sink has been filled.
    virtual void finished(Carried& carried, Errc status) noexcept = 0;
    /// A transfer that expects a response has been sent, and is on its link's `awaiting` list.
    virtual void sent(Transfer& transfer) noexcept = 0;

protected:
    ~Upper() = default;
};

}  // namespace ulnet::lnd
