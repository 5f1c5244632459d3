// `ib0@o2ib,peer_credits=32`

#include <fmt/core.h>

#include <ulnet/settings.hpp>

#include "wire/address.hpp"
#include "wire/text.hpp"

namespace ulnet {
namespace {

Result<InterfaceSettings> parse_nid_or_name(std::string_view text) {
    const auto at = text.rfind('@');
    if (at == std::string_view::npos || at == 0) {
        return fail(Errc::invalid_argument,
                    fmt::format("{} is not an interface: write a NID or interface@net, such as "
                                "1@shm, ib0@o2ib or 192.0.2.1@o2ib",
                                text::quote(text)));
    }
    const auto net = parse_net(text.substr(at + 1));
    if (!net) return fail(net.error());
    const auto where = text.substr(0, at);
    // A mistyped address must not pass for a name.
    const bool address = where.find_first_not_of("0123456789.-,*/[]") == std::string_view::npos ||
                         wire::parse_address(where, wire::address_form(*net));
    if (!address) return InterfaceSettings{.net = *net, .name = std::string{where}};
    const auto nid = parse_nid(text);
    if (!nid) return fail(nid.error());
    return InterfaceSettings{.net = *net, .address = nid->address()};
}

Result<> apply_argument(Tunables& tunables, std::string_view argument) {
    const auto equals = argument.find('=');
    if (equals == std::string_view::npos) {
        return fail(Errc::invalid_argument,
                    fmt::format("{} is not a device argument: write key=value, such as "
                                "peer_credits=32",
                                text::quote(argument)));
    }
    return set_tunable(tunables, text::trim(argument.substr(0, equals)),
                       text::trim(argument.substr(equals + 1)));
}

}  // namespace

Result<InterfaceSettings> parse_interface(std::string_view spec, const Tunables& defaults) {
    const auto pieces = text::split(spec, ",");
    auto interface = parse_nid_or_name(pieces.front());
    if (!interface) return interface;
    interface->tunables = defaults;
    for (const auto argument : std::span{pieces}.subspan(1)) {
        if (argument.empty()) continue;
        if (const auto applied = apply_argument(interface->tunables, argument); !applied) {
            return fail(Errc::invalid_argument, fmt::format("{}: {}", text::quote(pieces.front()),
                                                            applied.error().message));
        }
    }
    if (const auto valid = validate(*interface); !valid) return fail(valid.error());
    return interface;
}

}  // namespace ulnet
