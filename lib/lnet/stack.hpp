#pragma once

#include <span>
#include <string_view>

#include "lnd/engine.hpp"
#include "lnet/courier.hpp"
#include "lnet/discovery.hpp"
#include "lnet/initiator.hpp"
#include "lnet/packer.hpp"
#include "lnet/peers.hpp"
#include "lnet/portals.hpp"
#include "lnet/rails.hpp"
#include "lnet/reporter.hpp"
#include "lnet/responder.hpp"
#include "lnet/routes.hpp"

namespace ulnet::lnet {

struct Pools {
    Pool<Operation> operations;  ///< The application's.
    Pool<Operation> responses;   ///< For peers' requests, and LNet's own pings and pushes.
    Pool<Batch> batches;
    Pool<Ticket> tickets;
    Pool<MatchEntry> entries;
    Pool<EventQueue> queues;
    Pool<lnd::Block> lazy_blocks;
    Pool<lnd::Block> fragments;
    Pool<Peer> peers;
    Pool<Path> paths;
};

/// LNet on one shard: its parts, which work through each other, and the LND below them.
struct Stack final : lnd::Upper {
    struct Surroundings {
        unsigned shard;
        unsigned operation_limit;
        Neighbours& neighbours;
        lnd::Uplink& uplink;
        const lnd::Regions& regions;
        std::span<std::byte> bounce;
    };
    Stack(Pools pools, const Surroundings& surroundings);
    virtual ~Stack() = default;

    Tick now() const noexcept { return engine.now(); }
    /// Deadlines, keepalives, and the pings of gateways and rails. Returns whether any expired.
    bool run_timers() noexcept { return timers.due(now()) && turn_timers(); }
    Tick next_deadline() const noexcept;
    std::uint32_t timeout_or_default(std::uint32_t timeout_ms) const noexcept {
        return timeout_ms != 0 ? timeout_ms : global.transaction_timeout * 1000;
    }
    void configure(const GlobalSettings& settings) noexcept;

    static constexpr unsigned pool_count = 10;
    std::array<PoolBase*, pool_count> pools() noexcept;
    /// The index after the last pool stands for the devices' send descriptors. From any thread.
    const char* pool_name(unsigned index) noexcept;
    void starve(unsigned index, bool starved) noexcept;
    /// So many of the queue's operations have had their events.
    void count_ended(EventQueue& queue, unsigned count) noexcept {
        queue.outstanding -= count;
        if (!queue.proxy) under_way -= count;
    }
    void destroy(Operation& operation) noexcept;

    lnd::Link* link_for(unsigned interface, Nid remote, bool create) noexcept override;
    void link_up(lnd::Link& link, bool restarted) noexcept override;
    void link_troubled(lnd::Link& link, Errc error, bool final) noexcept override;
    lnd::Taken receive(lnd::Link& link, const wire::LnetHeader& header,
                       const std::byte* payload) noexcept override;
    lnd::Taken receive_records(lnd::Connection& connection, lnd::Frame& frame) noexcept override;
    lnd::Transfer* make_transfer(lnd::Link& link, const wire::LnetHeader& header) noexcept override;
    lnd::Taken requested(lnd::Transfer& transfer) noexcept override;
    void finished(lnd::Carried& carried, Errc status) noexcept override;
    void sent(lnd::Transfer& transfer) noexcept override;

    const unsigned shard;
    const unsigned operation_limit;
    /// The application's messages that have yet to give their event, forwarded ones included.
    unsigned under_way = 0;
    /// The last pass brought a lone message, and no PUT has followed, so the next may answer it.
    bool heard_one = false;
    Neighbours& neighbours;
    GlobalSettings global;
    LiveCounters counters;

    Pool<Operation> operations, responses;
    Pool<Batch> batches;
    Pool<Ticket> tickets;
    Pool<EventQueue> queues;
    Pool<lnd::Block> lazy_blocks, fragments;
    lnd::Engine engine;
    Timers timers;
    Portals portals;
    Peers peers;
    Rails rails{*this};
    Discovery discovery{*this};
    Initiator initiator{*this};
    Courier courier{*this};
    Responder responder{*this};
    Reporter reporter{*this};
    Routes routes{global};

private:
    bool turn_timers() noexcept;

    Tick next_scan_{};
};

}  // namespace ulnet::lnet
