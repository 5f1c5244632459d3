#include "shm/device.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <fmt/core.h>

namespace ulnet::driver::shm {
namespace {

using namespace std::chrono_literals;

/// Nothing signals that a backlog has room, or that a descriptor is free.
constexpr auto backlog_pause = 2ms, descriptor_pause = 50ms;
/// So that a flood of callers cannot keep management in `next_event`.
constexpr unsigned steps_per_call = 1024;

}  // namespace

Result<std::unique_ptr<Device>> ShmDevice::open(const DeviceRequest& request) {
    if (request.interface.net.type() != NetType::shm) {
        return fail(Errc::unsupported, "the shm driver serves only shm networks, such as 1@shm");
    }
    if (!request.interface.address) {
        return fail(Errc::invalid_argument, "an shm interface is named by a number, such as 1@shm");
    }
    if (request.heap == nullptr) {
        return fail(Errc::invalid_argument, "the shm driver needs the node's buffer heap");
    }
    auto device = std::make_unique<ShmDevice>(request);
    if (auto started = device->start(request.shards); !started) return fail(started.error());
    return device;
}

ShmDevice::ShmDevice(const DeviceRequest& request)
    : interface_{request.interface}, heap_{*request.heap} {}

ShmDevice::~ShmDevice() {
    // Callers are refused even while a child that has yet to exec holds the socket.
    if (listener_ && !inherited()) ::shutdown(listener_.get(), SHUT_RDWR);
}

Result<> ShmDevice::start(unsigned shards) {
    const auto add = [this](FileDescriptor& file, int fd) {
        file = FileDescriptor{fd};
        return file && watch(EPOLL_CTL_ADD, file.get(), EPOLLIN, &file);
    };
    epoll_ = FileDescriptor{::epoll_create1(EPOLL_CLOEXEC)};
    if (!epoll_ || !add(timer_, ::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) ||
        !add(help_, ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) {
        return fail_with_errno("open an shm interface");
    }
    for (unsigned shard = 0; shard < shards; ++shard) {
        auto queue = ShmQueue::create(heap_, help_.get());
        if (!queue) return fail(queue.error());
        queues_.push_back(std::move(*queue));
    }
    return listen();
}

Result<> ShmDevice::listen() {
    const auto name = SocketName::of(interface_, address());
    if (!name) return fail(name.error());
    auto socket = open_socket();
    if (!socket) return fail(socket.error());
    listener_ = std::move(*socket);
    if (::bind(listener_.get(), name->get(), name->length) == 0 &&
        ::listen(listener_.get(), SOMAXCONN) == 0 &&
        watch(EPOLL_CTL_ADD, listener_.get(), EPOLLIN, &listener_)) {
        return {};
    }
    if (errno != EADDRINUSE) return fail_with_errno("listen for shm peers");
    return fail(Errc::address_in_use,
                fmt::format("{} is in use by a running process; stop that one, choose another "
                            "address, or keep the two apart with domain=NAME",
                            to_string(Nid::of(interface_.net, address()))));
}

Traits ShmDevice::traits() const {
    return {.lends = true,
            .lend_from = 128,
            .max_redial_pause = 20ms,
            .max_grants = GrantTable::capacity};
}

void ShmDevice::describe(InterfaceStatus& status) const {
    status.driver = "shm";
    status.device = "shm";
    status.mtu = frame_size;
}

/// It dials at once, so that no ring is made for a peer that is not there.
Result<std::unique_ptr<Channel>> ShmDevice::resolve(std::uint32_t address) {
    const auto name = SocketName::of(interface_, address);
    if (!name) return fail(name.error());
    auto socket = open_socket();
    if (!socket) return fail(socket.error());
    return ShmChannel::open(*this, std::move(*socket), &*name);
}

bool ShmDevice::next_event(DeviceEvent& event) {
    epoll_event ready{};
    for (unsigned i = 0; i < steps_per_call && ::epoll_wait(epoll_.get(), &ready, 1, 0) == 1; ++i) {
        if (ready.data.ptr == &listener_) {
            accept_caller();
        } else if (ready.data.ptr == &timer_) {
            retry();
        } else if (ready.data.ptr == &help_) {
            eventfd_t count = 0;
            ::eventfd_read(help_.get(), &count);
            for (const auto& queue : queues_) queue->help();
        } else if (step(*static_cast<ShmChannel*>(ready.data.ptr), event)) {
            return true;
        }
    }
    return false;
}

bool ShmDevice::step(ShmChannel& channel, DeviceEvent& event) {
    if (!channel.step(event)) return false;
    auto caller = callers_.extract(&channel);
    if (caller.empty()) return true;
    // Management has never heard of a caller that fails before its request.
    if (event.kind != DeviceEvent::Kind::request) return false;
    event.incoming = std::move(caller.mapped());
    // Being the same user is more than a privileged port would show.
    event.privileged_source = true;
    return true;
}

void ShmDevice::accept_caller() {
    auto socket = OwnSocket::made_by([this] {
        return ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    });
    if (!socket) {
        if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return;
        warn(fail_with_errno("accept it").value().message);
        // The caller is still waiting, and would keep the listener readable.
        watch(EPOLL_CTL_MOD, listener_.get(), 0, &listener_);
        return start_timer(descriptor_pause);
    }
    if (!peer_is_same_user(socket.get())) return warn("it comes from another user");
    auto channel = ShmChannel::open(*this, std::move(socket), nullptr);
    if (!channel) return warn(channel.error().message);
    const ShmChannel* key = channel->get();
    callers_.emplace(key, std::move(*channel));
}

bool ShmDevice::watch(int operation, int file, std::uint32_t events, void* tag) noexcept {
    epoll_event event{events, {.ptr = tag}};
    return ::epoll_ctl(epoll_.get(), operation, file, &event) == 0;
}

void ShmDevice::retry_soon(ShmChannel& channel) {
    if (retrying_.empty()) start_timer(backlog_pause);
    retrying_.push_back(channel);
}

void ShmDevice::start_timer(std::chrono::nanoseconds delay) {
    const itimerspec once{.it_value = {.tv_nsec = delay.count()}};
    ::timerfd_settime(timer_.get(), 0, &once, nullptr);
}

void ShmDevice::retry() {
    start_timer(0ns);
    watch(EPOLL_CTL_MOD, listener_.get(), EPOLLIN, &listener_);
    List<ShmChannel> due;
    due.swap(retrying_);
    while (ShmChannel* channel = take_first(due)) channel->proceed();
}

void ShmDevice::warn(const std::string& cause) {
    warnings_.warning(std::chrono::steady_clock::now().time_since_epoch(),
                      "%s cannot use a connection: %s",
                      NidText{Nid::of(interface_.net, address())}.c_str(), cause.c_str());
}

void ShmDevice::explain(Errc error) {
    if (error == Errc::unsupported) {
        warn("the peer has another shm format; run the same version of ulnet on both sides");
    } else if (error == Errc::system_error) {
        warn(fail_with_errno("receive the peer's descriptors", EMFILE).value().message);
    } else if (error == Errc::malformed) {
        warn("the peer's greeting is malformed");
    }
}

}  // namespace ulnet::driver::shm
