#include "rdmacm/host_address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <poll.h>

#include <memory>
#include <vector>

#include <fmt/core.h>

#include "rdmacm/descriptors.hpp"

namespace ulnet::driver::rdmacm {
namespace {

struct LabelledAddress : HostAddress {
    std::string label;
};

Result<std::vector<LabelledAddress>> list_addresses() {
    ifaddrs* first = nullptr;
    if (::getifaddrs(&first) != 0) return fail(system_error("list this host's addresses"));
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{first, ::freeifaddrs};
    std::vector<LabelledAddress> addresses;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
        const std::string label = entry->ifa_name;
        const in_addr address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr;
        addresses.push_back({{ntohl(address.s_addr), label.substr(0, label.find(':')),
                              (entry->ifa_flags & IFF_RUNNING) != 0},
                             label});
    }
    return addresses;
}

std::string choices(const std::vector<LabelledAddress>& addresses) {
    constexpr std::size_t most = 16;
    std::string text;
    for (std::size_t i = 0; i < std::min(addresses.size(), most); ++i) {
        text += fmt::format("{}{} ({})", i == 0 ? "" : ", ", addresses[i].label,
                            address_text(addresses[i].address));
    }
    return addresses.empty() ? "none" : addresses.size() > most ? text + " and more" : text;
}

}  // namespace

Result<HostAddress> find_address(const InterfaceSettings& interface) {
    const auto addresses = list_addresses();
    if (!addresses) return fail(addresses.error());
    const std::string& name = interface.name;
    for (const auto& entry : *addresses) {
        if (name.empty() ? entry.address == interface.address : entry.label == name) {
            return HostAddress{entry};
        }
    }
    if (name.empty()) {
        return fail(Errc::no_device,
                    fmt::format("{} is not an address of this host; add it with `ip address add`, "
                                "or choose from: {}",
                                address_text(interface.address.value_or(0)), choices(*addresses)));
    }
    if (::if_nametoindex(name.c_str()) != 0) {
        return fail(Errc::no_device, fmt::format("the interface {0} has no IPv4 address; give it "
                                                 "one with `ip address add ADDRESS/BITS dev {0}`",
                                                 name));
    }
    return fail(Errc::no_device, fmt::format("there is no network interface {}; choose from: {}",
                                             name, choices(*addresses)));
}

Result<std::optional<HostAddress>> locate(std::uint32_t address, const std::string& preferred) {
    const auto addresses = list_addresses();
    if (!addresses) return fail(addresses.error());
    std::optional<HostAddress> found;
    for (const auto& entry : *addresses) {
        if (entry.address == address && (!found || entry.interface == preferred)) found = entry;
    }
    return found;
}

std::string address_text(std::uint32_t address) {
    const in_addr wire{htonl(address)};
    char text[INET_ADDRSTRLEN];
    return ::inet_ntop(AF_INET, &wire, text, sizeof text);
}

sockaddr_in socket_address(std::uint32_t address, unsigned port) noexcept {
    return {.sin_family = AF_INET,
            .sin_port = htons(static_cast<std::uint16_t>(port)),
            .sin_addr = {htonl(address)}};
}

AddressWatch::AddressWatch()
    : socket_{::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE)} {
    const sockaddr_nl groups{.nl_family = AF_NETLINK,
                             .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR};
    if (socket_ && ::bind(fd(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
        socket_ = {};
    }
}

bool AddressWatch::has_news() const noexcept {
    pollfd watched{fd(), POLLIN, 0};
    return ::poll(&watched, 1, 0) == 1;
}

void AddressWatch::clear() const noexcept {
    // ENOBUFS says that messages were lost, which does not matter to one who reads none.
    while (::recv(fd(), nullptr, 0, 0) >= 0 || errno == ENOBUFS) {
    }
}

}  // namespace ulnet::driver::rdmacm
