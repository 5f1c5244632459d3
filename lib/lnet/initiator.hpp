#pragma once

#include <span>

#include "lnet/event_queue.hpp"
#include "lnet/rails.hpp"

namespace ulnet::lnet {

/// Starts PUTs and GETs. A message goes straight into a frame if it can, as one slot of a Batch.
/// Otherwise it becomes an Operation, and waits wherever it must.
class Initiator {
public:
    explicit Initiator(Stack& stack) noexcept : stack_{stack} {}

    Accepted start(EventQueue& queue, std::span<const Put> burst) noexcept;
    Accepted start(EventQueue& queue, std::span<const Get> burst) noexcept;
    /// False if there is no descriptor for it now. `Discovery::probe_ended` follows, maybe at once.
    bool probe(Probe purpose, Nid target, InterfaceId via = InterfaceId::any) noexcept;

    /// Sends, forwards or holds an operation that is on no list.
    void dispatch(Operation& operation) noexcept;
    void send(Operation& operation, const Rails::Choice& choice) noexcept;
    /// Lets go those of the peer's held operations that need wait no longer.
    void release(Peer& peer) noexcept;
    void fail_held(Peer& peer, Errc why) noexcept;
    /// The shard that it was forwarded to has finished with it.
    void take_back(Operation& operation, Errc status, std::uint32_t length,
                   bool maybe_delivered) noexcept;

    static Rails::Demand demand_of(const Operation& operation) noexcept {
        return {operation.via,
                operation.via != InterfaceId::any ||
                    (operation.role == Operation::Role::own && operation.header.portal == 0)};
    }

private:
    template <class Request>
    Accepted start_all(EventQueue& queue, std::span<const Request> burst) noexcept;
    template <class Request>
    std::size_t pack_run(EventQueue& queue, std::span<const Request> burst) noexcept;
    template <class Request>
    Errc start_operation(EventQueue& queue, const Request& request) noexcept;
    Path* ready_path(Nid target, InterfaceId via) noexcept;
    Batch* batch_for(Path& path, EventQueue& queue, Nid target, EventType type,
                     std::uint32_t timeout_ms) noexcept;
    bool try_dispatch(Operation& operation, Peer& peer) noexcept;
    std::uint32_t timeout_or_default(std::uint32_t timeout_ms) const noexcept;

    Stack& stack_;
};

}  // namespace ulnet::lnet
