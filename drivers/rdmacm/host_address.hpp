#pragma once

/// \file
/// This host's IPv4 addresses, and word of changes to them.

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>

#include <ulnet/settings.hpp>

#include "base/file_descriptor.hpp"

namespace ulnet::driver::rdmacm {

struct HostAddress {
    std::uint32_t address = 0;
    std::string interface;  ///< Without any alias: `ib0` for `ib0:1`.
    bool running = false;   ///< The interface is up and has a carrier.
};

/// The named interface's first address, or else the address given.
Result<HostAddress> find_address(const InterfaceSettings& interface);
/// Where the address is now. `preferred` decides if several interfaces have it.
Result<std::optional<HostAddress>> locate(std::uint32_t address, const std::string& preferred);

std::string address_text(std::uint32_t address);
sockaddr_in socket_address(std::uint32_t address, unsigned port) noexcept;

/// Readable from any change to a link or an IPv4 address until `clear`.
class AddressWatch {
public:
    AddressWatch();
    /// Negative, with errno set, if there can be no watch.
    int fd() const noexcept { return socket_.get(); }
    bool has_news() const noexcept;
    void clear() const noexcept;

private:
    FileDescriptor socket_;
};

}  // namespace ulnet::driver::rdmacm
