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

}  // namespace ulnet::settings
