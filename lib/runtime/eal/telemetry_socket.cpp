#include "runtime/eal/telemetry_socket.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "runtime/eal/claim.hpp"
#include "runtime/eal/fork.hpp"

namespace ulnet::runtime {
namespace {

constexpr std::string_view default_prefix = "rte";

/// The rule that EAL and dpdk-telemetry.py follow.
std::string runtime_root() {
    const char* directory = std::getenv("RUNTIME_DIRECTORY");
    if (directory == nullptr)
        directory = getuid() == 0 ? "/var/run" : std::getenv("XDG_RUNTIME_DIR");
    return std::string{directory != nullptr ? directory : "/tmp"} + "/dpdk";
}

bool make_writable_directory(const std::string& path) {
    ::mkdir(path.c_str(), 0700);
    return ::access((path + "/.").c_str(), W_OK | X_OK) == 0;
}

/// False if another DPDK program listens there. A dead one's socket is EAL's to replace.
bool can_listen_in(const std::string& directory) {
    const std::string path = directory + "/dpdk_telemetry.v2";
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.copy(address.sun_path, sizeof address.sun_path - 1) < path.size()) return false;
    const FileDescriptor probe{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
    return ::connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
           (errno == ENOENT || errno == ECONNREFUSED) && make_writable_directory(directory);
}

struct ListeningSocket {
    std::string path;
    FilePrefix prefix;

    std::string spare_link() const { return fmt::format("{}.{}", path, getpid()); }
};

/// Never destroyed, because exit handlers use it.
const ListeningSocket* listening_socket = nullptr;

}  // namespace

FilePrefix claim_file_prefix() {
    constexpr unsigned most_prefixes = 4096, most_unusable = 8;
    const std::string root = runtime_root();
    if (!make_writable_directory(root)) return {};
    for (unsigned index = 0, unusable = 0; index < most_prefixes && unusable < most_unusable;
         ++index) {
        std::string name = index == 0 ? std::string{default_prefix} : fmt::format("ulnet{}", index);
        auto claim =
            claim_name(fmt::format("ulnet/prefix/{:x}/{}", std::hash<std::string>{}(root), name));
        if (!claim) continue;
        if (can_listen_in(fmt::format("{}/{}", root, name)))
            return {std::move(name), std::move(*claim)};
        ++unusable;
    }
    return {};
}

void before_telemetry_listens() {
    std::atexit([] {
        if (listening_socket == nullptr) return;
        const ListeningSocket& socket = *listening_socket;
        if (in_forked_child()) {
            std::rename(socket.spare_link().c_str(), socket.path.c_str());
        } else if (socket.prefix.claim && socket.prefix.name != default_prefix) {
            ::rmdir(socket.path.substr(0, socket.path.rfind('/')).c_str());
        }
    });
}

void after_telemetry_listens(const std::string& socket, FilePrefix prefix) {
    listening_socket = new ListeningSocket{socket, std::move(prefix)};
    std::atexit([] {
        if (!in_forked_child()) return;
        [[maybe_unused]] const int linked =
            ::link(listening_socket->path.c_str(), listening_socket->spare_link().c_str());
    });
}

}  // namespace ulnet::runtime
