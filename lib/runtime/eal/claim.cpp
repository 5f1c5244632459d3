#include "runtime/eal/claim.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <map>

#include "driver/shared_memory.hpp"

namespace ulnet::runtime {
namespace {

class AbstractAddress {
public:
    explicit AbstractAddress(const std::string& name)
        : length_{static_cast<socklen_t>(
              offsetof(sockaddr_un, sun_path) + 1 +
              name.copy(address_.sun_path + 1, sizeof address_.sun_path - 1))} {}

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
    socklen_t length() const { return length_; }

private:
    sockaddr_un address_{.sun_family = AF_UNIX};
    socklen_t length_;
};

FileDescriptor datagram_socket() {
    return FileDescriptor{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
}

std::string slot_name(const std::string& realm, unsigned cpu, unsigned slot) {
    return fmt::format("{}/cpu/{}/{}", realm, cpu, slot);
}

/// A CPU's claims hold numbered slots.
struct Slots {
    std::vector<unsigned> held;
    unsigned first_free = 0;
};

Slots survey_slots(const std::string& realm, unsigned cpu) {
    // A newcomer takes the lowest free slot, so a long gap is as good as the end.
    constexpr unsigned longest_gap = 8;
    const FileDescriptor probe = datagram_socket();
    Slots slots;
    for (unsigned slot = 0, gap = 0; gap < longest_gap; ++slot, ++gap) {
        const AbstractAddress address{slot_name(realm, cpu, slot)};
        if (::connect(probe.get(), address.get(), address.length()) != 0) continue;
        slots.held.push_back(slot);
        if (slots.first_free == slot) ++slots.first_free;
        gap = 0;
    }
    return slots;
}

}  // namespace

Result<FileDescriptor> claim_name(const std::string& name) {
    FileDescriptor socket = datagram_socket();
    const AbstractAddress address{name};
    if (socket && ::bind(socket.get(), address.get(), address.length()) == 0) return socket;
    if (errno == EADDRINUSE) return fail(Errc::already_exists, "another process holds " + name);
    return driver::fail_with_errno("make a Unix socket to share this machine with other nodes");
}

Result<CpuClaim> CpuClaim::take(const Topology& topology, const CpuList& allowed, int device_node,
                                const std::string& realm) {
    // Each failure means that somebody else has just succeeded, or holds a slot that we cannot see.
    constexpr unsigned fair_tries = 64;
    for (unsigned tries = 0;; ++tries) {
        std::map<unsigned, Slots> surveys;
        const unsigned cpu = topology.choose_cpu(allowed, device_node, [&](unsigned each) {
            return static_cast<unsigned>((surveys[each] = survey_slots(realm, each)).held.size());
        });
        const Slots& slots = surveys[cpu];
        auto socket = claim_name(slot_name(realm, cpu, slots.first_free + tries / fair_tries));
        if (!socket && socket.error().code == Errc::already_exists) continue;
        if (!socket) return fail(socket.error());

        for (const unsigned slot : slots.held) {
            const AbstractAddress holder{slot_name(realm, cpu, slot)};
            ::sendto(socket->get(), "", 1, 0, holder.get(), holder.length());
        }
        return CpuClaim{realm, cpu, std::move(*socket)};
    }
}

bool CpuClaim::shared() const {
    char greeting = 0;
    for (int count = 0; count < 64 && ::recv(fd(), &greeting, 1, 0) >= 0;) ++count;
    return survey_slots(realm_, cpu_).held.size() > 1;
}

}  // namespace ulnet::runtime
