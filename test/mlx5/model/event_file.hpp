#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <vector>

#include "base/file_descriptor.hpp"

namespace ulnet::model {

/// A descriptor from which a program reads events, as it would the kernel's.
class EventFile {
public:
    /// An event names its object first. A completion event is only that.
    using Event = std::array<std::uint64_t, 2>;

    explicit EventFile(std::size_t event_size) : event_size_{event_size} {
        std::array<int, 2> ends{};
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
            throw std::system_error{errno, std::generic_category(), "socketpair"};
        }
        reader_ = ends[0];
        writer_ = FileDescriptor{ends[1]};
    }

    /// The program's, which closes it.
    int reader() const { return reader_; }

    /// False if the program has left so many unread that there is no room.
    bool push(Event event) const {
        return send(writer_.get(), event.data(), event_size_, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
    }

    /// Takes back an object's unread events, and counts them.
    unsigned withdraw(std::uint64_t object) const {
        std::vector<Event> unread;
        for (Event event{}; recv(reader_, event.data(), event_size_, MSG_DONTWAIT) > 0;) {
            unread.push_back(event);
        }
        unsigned withdrawn = 0;
        for (const Event& event : unread) {
            if (event[0] == object || !push(event)) ++withdrawn;
        }
        return withdrawn;
    }

private:
    std::size_t event_size_;
    int reader_;
    FileDescriptor writer_;
};

}  // namespace ulnet::model
