#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "selftest/requester.hpp"
#include "selftest/sinks.hpp"

namespace ulnet::selftest {

/// A place for one test RPC at a time. Set `target` too.
struct Unit : Call, Claim {
    Workload workload;
    std::uint32_t features = known_features;
    /// Once it has finished, `status` covers what the reply says, and this tells bad data apart.
    bool corrupt = false;
};

/// The client's side of the ping and brw tests, on one shard.
class Load {
public:
    Load(Sinks& sinks, std::span<std::byte> pattern, std::chrono::milliseconds timeout);

    Requester& requester() noexcept { return requester_; }
    const Requester& requester() const noexcept { return requester_; }

    void launch(Unit& unit) noexcept;
    /// Harmless unless the unit is in flight.
    void abort(Unit& unit) noexcept;
    /// Returns whether it had work.
    bool submit() noexcept;
    /// After `Requester::collect`: a unit whose RPC has ended, or null.
    Unit* take_finished() noexcept;

private:
    void send_ping(Unit& unit) noexcept;
    void send_bulk(Unit& unit, std::span<std::byte> bulk, Access access) noexcept;

    Sinks& sinks_;
    std::span<std::byte> pattern_;
    Requester requester_;
    Claims granted_;
    List<Call, Call> never_sent_;
    std::uint32_t next_sequence_ = 0;
    Tick wall_clock_{}, wall_clock_read_at_{-1};
};

}  // namespace ulnet::selftest
