#include "shm/socket.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <fmt/core.h>

namespace ulnet::driver::shm {
namespace {

/// A greeting and its descriptors, as sendmsg and recvmsg want them.
struct Envelope {
    explicit Envelope(Greeting& greeting) : body{&greeting, sizeof greeting} {
        header.msg_iov = &body;
        header.msg_iovlen = 1;
        header.msg_control = control.data();
        header.msg_controllen = control.size();
    }
    Envelope(const Envelope&) = delete;

    iovec body;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(Greeting::file_count * sizeof(int))> control{};
    msghdr header{};
};

tl::unexpected<Errc> socket_failure() noexcept {
    switch (errno) {
        case EAGAIN:
        case EINTR:
        case ETOOMANYREFS:  // Too many of this user's descriptors are on their way.
            return tl::unexpected{Errc::exhausted};
        case ECONNREFUSED:
            return tl::unexpected{Errc::no_listener};
        case ECONNRESET:
        case EPIPE:
            return tl::unexpected{Errc::disconnected};
        default:
            return tl::unexpected{Errc::system_error};
    }
}

}  // namespace

Result<SocketName> SocketName::of(const InterfaceSettings& interface, std::uint32_t address) {
    const auto& domain = interface.tunables.domain;
    const auto text = fmt::format("ulnet/{}/{}@shm{}:{}/{}", ::geteuid(), address,
                                  interface.net.number(), interface.tunables.service, domain);
    SocketName name;
    const std::size_t room = sizeof name.address.sun_path - 1;
    if (text.size() > room) {
        return fail(Errc::invalid_argument,
                    fmt::format("the shm domain '{}' is too long; shorten it by {} characters",
                                domain, text.size() - room));
    }
    name.address.sun_family = AF_UNIX;
    std::copy(text.begin(), text.end(), name.address.sun_path + 1);
    name.length = offsetof(sockaddr_un, sun_path) + 1 + text.size();
    return name;
}

Result<OwnSocket> open_socket() {
    auto socket = OwnSocket::made_by(
        [] { return ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
    if (!socket) return fail_with_errno("create a socket for shm");
    return socket;
}

bool peer_is_same_user(int socket) noexcept {
    ucred peer{};
    socklen_t length = sizeof peer;
    return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == ::geteuid();
}

Outcome<> dial(int socket, const SocketName& name) noexcept {
    if (::connect(socket, name.get(), name.length) != 0) return socket_failure();
    if (!peer_is_same_user(socket)) return tl::unexpected{Errc::permission_denied};
    return {};
}

Outcome<> send_greeting(int socket, const Greeting& greeting, std::span<const int> files) noexcept {
    assert(files.size() <= Greeting::file_count);
    Greeting body = greeting;
    Envelope envelope{body};
    auto* rights = reinterpret_cast<cmsghdr*>(envelope.control.data());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(files.size_bytes());
    std::copy(files.begin(), files.end(), reinterpret_cast<int*>(CMSG_DATA(rights)));
    envelope.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size_bytes());
    if (::sendmsg(socket, &envelope.header, MSG_NOSIGNAL) < 0) return socket_failure();
    return {};
}

Outcome<ReceivedGreeting> receive_greeting(int socket) {
    ReceivedGreeting received;
    Envelope envelope{received.greeting};
    const ssize_t length = ::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC);
    if (length < 0) return socket_failure();

    const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
    if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        const std::span files{reinterpret_cast<const int*>(CMSG_DATA(rights)),
                              (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int)};
        for (const int file : files) received.files.emplace_back(file);
    }
    if (length == 0) return tl::unexpected{Errc::disconnected};
    if (received.greeting.format != Greeting::current_format) {
        return tl::unexpected{Errc::unsupported};
    }
    const auto kind = received.greeting.kind;
    const bool has_files = kind == Greeting::Kind::connect || kind == Greeting::Kind::accept;
    const std::size_t expected = has_files ? Greeting::file_count : 0;
    const int cut = envelope.header.msg_flags & (MSG_TRUNC | MSG_CTRUNC);
    // The kernel drops the descriptors that this process has no room for.
    if (cut == MSG_CTRUNC && received.files.size() < expected) {
        return tl::unexpected{Errc::system_error};
    }
    if (cut != 0 || length != sizeof(Greeting) || received.files.size() != expected) {
        return tl::unexpected{Errc::malformed};
    }
    return received;
}

}  // namespace ulnet::driver::shm
