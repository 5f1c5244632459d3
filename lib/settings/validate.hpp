#pragma once

#include <string_view>

#include <ulnet/settings.hpp>

namespace ulnet::settings {

/// One of ulnet's own drivers serves the net, or the tunables name another.
bool can_serve(Net net, const Tunables& tunables) noexcept;

/// Linux could call a network interface this.
Result<> check_interface_name(std::string_view name);

/// Both would be the same NI.
bool same_interface(const InterfaceSettings& a, const InterfaceSettings& b) noexcept;

inline bool same_route(const RouteSettings& a, const RouteSettings& b) noexcept {
    return a.net == b.net && a.gateway == b.gateway;
}

}  // namespace ulnet::settings
