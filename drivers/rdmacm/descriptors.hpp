#pragma once

/// \file
/// The descriptors that management and shards sleep on. None blocks or survives an exec.

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string_view>

#include <ulnet/error.hpp>

#include "base/file_descriptor.hpp"

namespace ulnet::driver::rdmacm {

/// "cannot `action`: ", what `os_error` means, and the remedy if it is a shortage.
Error system_error(std::string_view action, int os_error = errno);

/// Readable from `ring` until `silence`.
class Bell {
public:
    int fd() const noexcept { return fd_.get(); }
    void ring() const noexcept { eventfd_write(fd(), 1); }
    void silence() const noexcept {
        eventfd_t count = 0;
        eventfd_read(fd(), &count);
    }

private:
    FileDescriptor fd_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

/// Readable while any of its members is.
class DescriptorSet {
public:
    int fd() const noexcept { return fd_.get(); }

    /// Also makes `member` non-blocking. It fails if either descriptor could not be made.
    [[nodiscard]] bool add(int member) noexcept {
        if (member < 0 || !fd_) return false;
        epoll_event event{.events = EPOLLIN, .data = {.fd = member}};
        return fcntl(member, F_SETFL, fcntl(member, F_GETFL) | O_NONBLOCK) == 0 &&
               epoll_ctl(fd(), EPOLL_CTL_ADD, member, &event) == 0;
    }
    void remove(int member) noexcept { epoll_ctl(fd(), EPOLL_CTL_DEL, member, nullptr); }

    /// A member that is readable or broken. Members take turns.
    std::optional<int> ready() const noexcept {
        epoll_event event{};
        if (epoll_wait(fd(), &event, 1, 0) != 1) return std::nullopt;
        return int{event.data.fd};
    }

private:
    FileDescriptor fd_{epoll_create1(EPOLL_CLOEXEC)};
};

}  // namespace ulnet::driver::rdmacm
