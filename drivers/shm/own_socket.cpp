#include "shm/own_socket.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace ulnet::driver::shm {
namespace {

struct OpenSockets {
    std::mutex mutex;
    std::set<int> descriptors;
};

OpenSockets& open_sockets();

/// The numbers stay taken, because their owners may yet close them.
void let_go_in_child() {
    if (const FileDescriptor inert{::eventfd(0, EFD_CLOEXEC)}) {
        for (const int socket : open_sockets().descriptors) ::dup3(inert.get(), socket, O_CLOEXEC);
    }
    // The child may close and reuse them all, and then fork in its turn.
    open_sockets().descriptors.clear();
    open_sockets().mutex.unlock();
}

/// Never destroyed: a static node may outlive any other static object.
OpenSockets& open_sockets() {
    static auto* const sockets = [] {
        ::pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                         let_go_in_child);
        return new OpenSockets;
    }();
    return *sockets;
}

}  // namespace

OwnSocket OwnSocket::made_by(const std::function<int()>& make) {
    OwnSocket socket;
    const std::lock_guard guard{open_sockets().mutex};
    socket.file_ = FileDescriptor{make()};
    if (socket) open_sockets().descriptors.insert(socket.get());
    return socket;
}

OwnSocket::~OwnSocket() {
    if (!file_) return;
    const std::lock_guard guard{open_sockets().mutex};
    open_sockets().descriptors.erase(file_.get());
    file_ = {};
}

}  // namespace ulnet::driver::shm
