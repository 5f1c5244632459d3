#pragma once

#include <optional>
#include <span>

#include <boost/container/static_vector.hpp>

#include "lnet/commands.hpp"
#include "lnet/peer.hpp"
#include "wire/ping_info.hpp"

namespace ulnet::lnet {

/// The routes to remote nets, and what their gateways' pings have shown.
class Routes {
public:
    /// In order of preference.
    enum class State : std::uint8_t {
        up,
        silent,    ///< Its gateway has not been reached. It is used only if no route is up.
        refusing,  ///< Its gateway says that it cannot forward there.
    };
    struct Route {
        RouteSettings settings;
        State state = State::up;
        std::uint8_t misses = 0;
        Tick next_ping{};
        std::uint64_t last_chosen = 0;
    };

    explicit Routes(const GlobalSettings& global) noexcept : global_{global} {}

    void change(const RouteChange& change) noexcept;
    /// The gateway for `net`. With `through`, only one that is on that local net.
    std::optional<Nid> choose(Net net, std::optional<Net> through) noexcept;
    bool leads_to(Net net, const Peer& gateway) const noexcept;

    void heard(const Peer& gateway, const wire::PingInfo& info, Tick now) noexcept;
    /// A connection to it, or a ping of it, has failed.
    void lost(const Peer& gateway, Tick now) noexcept;

    /// Calls `ping(gateway)` for each route that is due for it.
    template <class Ping>
    void check(Tick now, Ping&& ping) noexcept {
        for (Route& route : routes_) {
            if (route.next_ping > now) continue;
            route.next_ping = now + pause(route);
            if (route.state != State::up && route.misses < max_doublings) ++route.misses;
            ping(route.settings.gateway);
        }
    }
    std::span<const Route> all() const noexcept { return {routes_.data(), routes_.size()}; }

private:
    static constexpr unsigned max_doublings = 16;

    Tick pause(const Route& route) const noexcept;
    void set_state(Route& route, State state, Tick now) noexcept;

    const GlobalSettings& global_;
    std::uint64_t choices_ = 0;
    boost::container::static_vector<Route, max_routes> routes_;
};

}  // namespace ulnet::lnet
