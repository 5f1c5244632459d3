#include "rxe/guest.hpp"

#include <infiniband/verbs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace ulnet::guest {
namespace {

std::atomic<const Shortfall*> shortfall;

void call_with_capabilities(long number, __user_cap_data_struct* capabilities) {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    if (::syscall(number, &header, capabilities) != 0) std::abort();
}

}  // namespace

std::string run(const std::string& command) {
    if (std::getenv("ULNET_GUEST") == nullptr) {
        throw std::runtime_error{"this test changes the network: run it with test/rxe/guests"};
    }
    FILE* pipe = ::popen(command.c_str(), "re");
    if (pipe == nullptr) throw std::runtime_error{"cannot run " + command};
    std::string output;
    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
    if (::pclose(pipe) != 0) throw std::runtime_error{command + " failed"};
    return output;
}

std::future<std::string> start(const std::string& command) {
    return std::async(std::launch::async, run, command);
}

bool finished(const std::future<std::string>& command) {
    return command.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
}

void Rail::restore() const {
    // RoCE learns of addresses a moment after IP does.
    run("set -e; link=" + interface + " device=" + device + " network=" + network + R"(
        await_gids() {
            until [ $(cat /sys/class/infiniband/$device/ports/1/gids/? | grep -c 0:ffff:) = $1 ]
            do sleep 0.02; done
        }
        [ -e /sys/class/infiniband/$device ] || rdma link add $device type rxe netdev $link
        ip link set $link carrier on up
        ip -4 address flush dev $link
        await_gids 0
        for host in 1 2; do ip address add $network.$host/24 dev $link; done
        await_gids 2)");
}

Resources Resources::now() {
    Resources counts;
    std::istringstream words{run("rdma resource show")};
    for (std::string word; words >> word;) {
        unsigned* count = word == "qp"      ? &counts.qps
                          : word == "cq"    ? &counts.cqs
                          : word == "mr"    ? &counts.registrations
                          : word == "cm_id" ? &counts.identifiers
                                            : nullptr;
        if (unsigned number = 0; count != nullptr && words >> number) *count += number;
    }
    return counts;
}

std::ostream& operator<<(std::ostream& out, const Resources& counts) {
    return out << counts.qps << " QPs, " << counts.cqs << " CQs, " << counts.registrations
               << " registrations, " << counts.identifiers << " identifiers";
}

std::size_t pinned_bytes() {
    return std::stoul(run("grep -oP 'VmPin:\\s*\\K[0-9]+' /proc/" + std::to_string(::getpid()) +
                          "/status")) *
           1024;
}

Unprivileged::Unprivileged() {
    ::getrlimit(RLIMIT_MEMLOCK, &locked_memory_);
    call_with_capabilities(SYS_capget, capabilities_.data());
    auto none = capabilities_;
    for (auto& word : none) word.effective = 0;
    call_with_capabilities(SYS_capset, none.data());
}

Unprivileged::~Unprivileged() {
    call_with_capabilities(SYS_capset, capabilities_.data());
    ::setrlimit(RLIMIT_MEMLOCK, &locked_memory_);
}

void Unprivileged::limit_locked_memory(rlim_t bytes) {
    const rlimit limit{bytes, RLIM_INFINITY};
    if (::setrlimit(RLIMIT_MEMLOCK, &limit) != 0) throw std::runtime_error{"cannot set the limit"};
}

Shortfall::Shortfall() { shortfall = this; }
Shortfall::~Shortfall() { shortfall = nullptr; }

// The linker sends the library's calls here.
extern "C" {

decltype(ibv_create_qp) __real_ibv_create_qp, __wrap_ibv_create_qp;
decltype(ibv_create_cq) __real_ibv_create_cq, __wrap_ibv_create_cq;

ibv_qp* __wrap_ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
    const Shortfall* device = shortfall;
    if (device == nullptr || wanted->cap.max_recv_wr <= device->most_receives) {
        return __real_ibv_create_qp(pd, wanted);
    }
    errno = ENOMEM;
    return nullptr;
}

ibv_cq* __wrap_ibv_create_cq(ibv_context* context, int size, void* owner, ibv_comp_channel* channel,
                             int vector) {
    const Shortfall* device = shortfall;
    if (device != nullptr && device->refuses_cqs) {
        errno = ENOMEM;
        return nullptr;
    }
    if (device != nullptr && device->real_cq_size != 0) size = device->real_cq_size;
    return __real_ibv_create_cq(context, size, owner, channel, vector);
}

}  // extern "C"

}  // namespace ulnet::guest
