#include "lnet/routes.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/log.hpp"

namespace ulnet::lnet {
namespace {

bool forwards(const wire::PingInfo& info, const RouteSettings& route,
              bool check_far_side) noexcept {
    if ((info.features & wire::ping_routing_disabled) != 0) return false;
    bool near_up = false, far_listed = false, far_up = false;
    for (std::uint32_t i = 0; i < info.present; ++i) {
        const wire::PingInterface each = info[i];
        near_up = near_up || (each.up && each.nid.net() == route.gateway.net());
        far_listed = far_listed || each.nid.net() == route.net;
        far_up = far_up || (each.up && each.nid.net() == route.net);
    }
    if (info.present < info.listed) return true;
    const bool single_hop = route.hops == 1 || far_listed;
    return near_up && (far_up || !single_hop || !check_far_side);
}

}  // namespace

void Routes::change(const RouteChange& change) noexcept {
    if (change.add) return routes_.push_back({change.route});
    routes_.erase(std::remove_if(routes_.begin(), routes_.end(),
                                 [&](const Route& each) { return each.settings == change.route; }),
                  routes_.end());
}

std::optional<Nid> Routes::choose(Net net, std::optional<Net> through) noexcept {
    const auto rank = [](const Route& route) {
        return std::tuple{route.state, route.settings.priority, std::max(route.settings.hops, 1),
                          route.last_chosen};
    };
    Route* best = nullptr;
    for (Route& route : routes_) {
        if (route.settings.net != net || route.state == State::refusing) continue;
        if (through && route.settings.gateway.net() != *through) continue;
        if (best == nullptr || rank(route) < rank(*best)) best = &route;
    }
    if (best == nullptr) return std::nullopt;
    best->last_chosen = ++choices_;
    return best->settings.gateway;
}

bool Routes::leads_to(Net net, const Peer& gateway) const noexcept {
    return std::any_of(routes_.begin(), routes_.end(), [&](const Route& route) {
        return route.settings.net == net && gateway.has_nid(route.settings.gateway);
    });
}

Tick Routes::pause(const Route& route) const noexcept {
    const std::chrono::seconds interval{global_.alive_router_check_interval};
    if (route.state == State::up) return interval;
    return std::min(interval,
                    std::chrono::seconds{global_.recovery_interval} * (1 << route.misses));
}

void Routes::set_state(Route& route, State state, Tick now) noexcept {
    if (state == route.state) return;
    log::notice("the route to net %s through %s is %s",
                std::strchr(NidText{Nid::of(route.settings.net, 0)}.c_str(), '@') + 1,
                NidText{route.settings.gateway}.c_str(),
                state == State::up       ? "up"
                : state == State::silent ? "down: the gateway does not answer"
                                         : "down: the gateway says that it cannot forward there");
    route.state = state;
    route.misses = 0;
    route.next_ping = state == State::silent ? now : now + pause(route);
}

void Routes::heard(const Peer& gateway, const wire::PingInfo& info, Tick now) noexcept {
    for (Route& route : routes_) {
        if (!gateway.has_nid(route.settings.gateway)) continue;
        const bool up = forwards(info, route.settings, global_.avoid_asym_router_failure);
        set_state(route, up ? State::up : State::refusing, now);
    }
}

void Routes::lost(const Peer& gateway, Tick now) noexcept {
    for (Route& route : routes_) {
        if (gateway.has_nid(route.settings.gateway)) set_state(route, State::silent, now);
    }
}

}  // namespace ulnet::lnet
