#pragma once

#include <span>

#include "lnet/event_queue.hpp"
#include "lnet/rails.hpp"

namespace ulnet::lnet {

/// Starts a PUT or a GET as an Operation, which waits wherever it must.
class Initiator {
public:
    explicit Initiator(Stack& stack) noexcept : stack_{stack} {}

    /// For a Put or a Get. The caller counts it.
    template <class Request>
    Errc start(EventQueue& queue, const Request& request) noexcept;
    /// False if there is no descriptor for it now. `Discovery::probe_ended` follows, maybe at once.
    bool probe(Probe purpose, Nid target, InterfaceId via = InterfaceId::any) noexcept;

    /// Sends, forwards or holds an operation that is on no list.
    void dispatch(Operation& operation) noexcept;
    void send(Operation& operation, const Rails::Choice& choice) noexcept;
    /// Lets go those of the peer's held operations that need wait no longer.
    void release(Peer& peer) noexcept;
    void fail_held(Peer& peer, Errc why) noexcept;

    static Rails::Demand demand_of(const Operation& operation) noexcept {
        return {operation.via,
                operation.via != InterfaceId::any ||
                    (operation.role == Operation::Role::own && operation.header.portal == 0)};
    }

private:
    bool try_dispatch(Operation& operation, Peer& peer) noexcept;

    Stack& stack_;
};

}  // namespace ulnet::lnet
