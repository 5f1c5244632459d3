#include "perf/roster.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "perf/endpoints.hpp"

namespace ulnet::perf {
namespace {

/// The named address and those after it on the same interface, or all of a named interface's.
std::vector<std::uint32_t> addresses_from(const InterfaceSettings& interface,
                                          const HostFacts& host) {
    std::vector<std::uint32_t> addresses;
    std::string name = interface.name;
    for (const HostFacts::Address& address : host.addresses) {
        if (name.empty() && address.ipv4 == interface.address) name = address.interface;
        if (address.interface == name) addresses.push_back(address.ipv4);
    }
    return addresses;
}

}  // namespace

Result<InterfaceSettings> take_seat(InterfaceSettings interface, const Seat& seat,
                                    const HostFacts& host) {
    if (interface.net.type() == NetType::shm) {
        std::string& domain = interface.tunables.domain;
        if (domain.empty()) domain = fmt::format("job{:x}", std::hash<std::string>{}(seat.job));
    } else if (const auto addresses = addresses_from(interface, host);
               seat.local_size > 1 && addresses.size() >= seat.local_size) {
        interface.name.clear();
        interface.address = addresses[seat.local_rank];
        return interface;
    }
    return step(std::move(interface), seat.local_rank * seat.endpoints);
}

std::vector<unsigned> group_of(unsigned rank, std::span<const Site> sites) {
    const Endpoint& own = sites[rank].endpoints.at(0);
    const bool local = own.nid.net().type() == NetType::shm;
    std::vector<unsigned> group;
    for (unsigned other = 0; other < sites.size(); ++other) {
        if (local && sites[other].host != sites[rank].host) continue;
        if (sites[other].endpoints.at(0).service == own.service) group.push_back(other);
    }
    return group;
}

}  // namespace ulnet::perf
