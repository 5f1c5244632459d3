#pragma once

/// \file
/// The handshake's decisions: messages and the time in, what to do out. No I/O.

#include <cstdint>
#include <optional>
#include <variant>

#include <ulnet/settings.hpp>

#include "lnd/connection.hpp"
#include "wire/message.hpp"

namespace ulnet::lnd {

/// The least depth that this node asks for or lowers a connection to.
inline constexpr std::uint16_t min_depth = 8;
/// The least that it takes from a peer. Below it, credits could not flow in version 1.
inline constexpr std::uint16_t min_peer_depth = 4;
/// A node refuses its peer's requests as races this often in a row, and then gives way.
inline constexpr unsigned max_race_rejects = 20;
/// A node that has lost this many races in a row asks to win.
inline constexpr unsigned losses_before_wish = 10;

/// A local interface, as the handshake sees it.
struct Identity {
    Nid nid;
    std::uint64_t incarnation = 0;
    Tunables tunables;
    driver::Traits traits;

    std::uint32_t features() const noexcept;
};

/// The checks on a request that need no peer record. `local` is null if its destination is not
/// on the listening device.
std::optional<wire::Reject> screen_request(const wire::Message& request, const Identity* local,
                                           bool privileged_source) noexcept;
wire::Reject make_reject(const Identity* local, wire::RejectReason reason,
                         std::uint16_t version = wire::version_2) noexcept;

/// The CONNACK, and the connection's terms, for a request accepted at `depth`.
wire::Message make_accept(const Identity& local, const wire::Message& request,
                          std::uint16_t depth) noexcept;
Terms accepted_terms(const Identity& local, const wire::Message& request,
                     std::uint16_t depth) noexcept;
/// The terms that a CONNACK with its trailer gives the dialler, if it is a proper answer.
std::optional<Terms> dialled_terms(const Identity& local, const wire::Message& request,
                                   std::span<const std::byte> answer) noexcept;

/// What one local interface has learned of one remote NID. It outlives their connections.
class PeerRecord {
public:
    enum class Admission : std::uint8_t { accept, overrule_own_attempts, race, stale };
    enum class Reaction : std::uint8_t { retry, retry_if_known, give_up };

    /// For a request that has passed `screen_request`.
    Admission admit(const Identity& local, const wire::Message& request, bool dialling,
                    bool connected) noexcept;
    /// The next CONNREQ.
    wire::Message make_request(const Identity& local, Nid remote) noexcept;
    Reaction on_reject(const wire::Message& request, const wire::Reject& reject) noexcept;
    void on_established(const Terms& terms) noexcept;
    /// No connection this deep can be made here.
    void limit_depth(std::uint16_t depth) noexcept { depth_ = depth; }

    std::uint64_t incarnation() const noexcept { return incarnation_; }
    std::uint16_t depth(const Identity& local) const noexcept;
    std::uint16_t max_fragments() const noexcept { return max_fragments_; }

    std::uint64_t races_won = 0, races_lost = 0;

private:
    static constexpr std::uint16_t unlimited_depth = 255, default_fragments = 256;

    void meet(std::uint64_t incarnation) noexcept;
    bool wishes(const Identity& local, Nid remote) const noexcept;

    std::uint64_t incarnation_ = 0;
    std::uint16_t version_ = wire::version_2;
    std::uint16_t depth_ = unlimited_depth;
    std::uint16_t max_fragments_ = default_fragments;
    unsigned race_rejects_ = 0;
    unsigned losses_in_a_row_ = 0;
};

/// The pause before retry number `retries`: it doubles with every second one, up to `cap`, and
/// `random` takes off up to half so that many nodes do not retry together.
Tick backoff(unsigned retries, Tick cap, std::uint64_t random) noexcept;

}  // namespace ulnet::lnd
