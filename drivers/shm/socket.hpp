#pragma once

/// \file
/// The Unix sockets through which shm nodes meet. Their names are abstract, so a dead node leaves
/// nothing behind. No call waits.

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdint>
#include <span>
#include <vector>

#include <ulnet/settings.hpp>

#include "base/file_descriptor.hpp"
#include "shm/layout.hpp"
#include "shm/own_socket.hpp"

namespace ulnet::driver::shm {

struct SocketName {
    /// Where this user's node with `address` listens, on the interface's net, service and domain.
    static Result<SocketName> of(const InterfaceSettings& interface, std::uint32_t address);

    const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&address); }

    sockaddr_un address{};
    socklen_t length = 0;
};

Result<OwnSocket> open_socket();
bool peer_is_same_user(int socket) noexcept;

// These three fail with `exhausted` if they are worth another try.

Outcome<> dial(int socket, const SocketName& name) noexcept;
Outcome<> send_greeting(int socket, const Greeting& greeting, std::span<const int> files) noexcept;

struct ReceivedGreeting {
    Greeting greeting;
    std::vector<FileDescriptor> files;  ///< As many as its kind calls for.
};
Outcome<ReceivedGreeting> receive_greeting(int socket);

}  // namespace ulnet::driver::shm
