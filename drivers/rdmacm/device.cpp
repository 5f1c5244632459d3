#include "rdmacm/device.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "base/log.hpp"
#include "rdmacm/pools.hpp"

namespace ulnet::driver::rdmacm {
namespace {

/// So that a flood of events that mean nothing cannot keep management in `next_event`.
constexpr unsigned steps_per_call = 1024;

/// The removal of a software device waits until nobody has it open, and librdmacm has no call to
/// close its own context. This closes the files but keeps their numbers, which are still its own.
void let_go_of(const ibv_context& removed) {
    const FileDescriptor nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
    for (const int fd : {removed.cmd_fd, removed.async_fd}) ::dup3(nothing.get(), fd, O_CLOEXEC);
}

}  // namespace

Result<std::unique_ptr<Device>> open(const DeviceRequest& request, const Backend& backend) {
    if (request.interface.net.type() != NetType::o2ib) {
        return fail(Errc::unsupported, "it serves only o2ib networks, such as ib0@o2ib");
    }
    if (request.heap == nullptr) {
        return fail(Errc::invalid_argument, "an RDMA driver needs the node's buffer heap");
    }
    auto host = find_address(request.interface);
    if (!host) return fail(host.error());
    auto listener = Listener::bind(*host, request.interface.tunables.service);
    if (!listener) return fail(listener.error());
    auto adapter = Adapter::open(*listener->id, *request.heap, backend.windows);
    if (!adapter) return fail(adapter.error());
    if (auto suited = backend.check(**adapter); !suited) return fail(suited.error());

    auto device = std::make_unique<RdmaDevice>(request, backend.name, std::move(*host),
                                               std::move(*listener), std::move(*adapter));
    if (auto started = device->start(request.shards, backend); !started) {
        return fail(started.error());
    }
    return device;
}

ibv_device* device_of(const InterfaceSettings& interface) {
    const auto bound = find_address(interface).and_then(
        [](const HostAddress& host) { return Listener::bind(host, 0); });
    return bound ? bound->id->verbs->device : nullptr;
}

int numa_node(const InterfaceSettings& interface) {
    const ibv_device* device = device_of(interface);
    return device != nullptr ? numa_node(*device) : -1;
}

RdmaDevice::RdmaDevice(const DeviceRequest& request, std::string_view driver, HostAddress host,
                       Listener listener, std::unique_ptr<Adapter> adapter)
    : driver_{driver},
      tunables_{request.interface.tunables},
      host_{std::move(host)},
      listener_{std::move(listener)},
      adapter_{std::move(adapter)},
      steward_{*adapter_} {}

Result<> RdmaDevice::start(unsigned shards, const Backend& backend) {
    for (const int fd : {events().fd, adapter_->context()->async_fd, steward_.fd(),
                         address_watch_.fd(), own_events_.fd()}) {
        if (!sources_.add(fd)) return fail(system_error("watch an RDMA device"));
    }
    for (unsigned shard = 0; shard < shards; ++shard) {
        auto& queue = queues_.emplace_back(backend.make_queue(*adapter_, steward_));
        if (auto opened = queue->open(); !opened) return opened;
    }
    // The link may be down from the start.
    own_events_.ring();
    return listener_.listen();
}

Traits RdmaDevice::traits() const {
    return {.numa_node = numa_node(*adapter_->context()->device), .max_grants = Pools::max_windows};
}

void RdmaDevice::describe(InterfaceStatus& status) const {
    status.driver = driver_;
    adapter_->describe(status);
    if (tunables_.ib_mtu != 0) status.mtu = std::min(status.mtu, tunables_.ib_mtu);
}

Result<MemoryKey> RdmaDevice::register_memory(std::span<std::byte> bytes) {
    const unsigned access =
        IBV_ACCESS_LOCAL_WRITE | (adapter_->has_windows() ? IBV_ACCESS_MW_BIND : 0);
    auto registration = adapter_->pin(bytes, access, "a buffer");
    if (!registration) return fail(registration.error());
    ibv_mr* region = registration->release();
    return MemoryKey{region, region->lkey};
}

void RdmaDevice::deregister_memory(MemoryKey key) {
    adapter_->unpin(static_cast<ibv_mr*>(key.object));
}

Result<std::unique_ptr<Channel>> RdmaDevice::resolve(std::uint32_t address) {
    if (link_ != Link::up) {
        return fail(Errc::interface_down, "the interface " + host_.interface + " is down");
    }
    return RdmaChannel::dial(*this, address);
}

void RdmaDevice::report_failure(RdmaChannel& channel) {
    failed_.push_back(channel);
    own_events_.ring();
}

/// A message that is lost leaves the peer with half a connection. One that cannot even be sent
/// makes soft-RoCE deaf to every later one.
void RdmaDevice::hang_up(IdHandle id) {
    id->context = nullptr;
    if (link_ == Link::down || address_watch_.has_news() || !adapter_->port_active()) {
        hanging_up_.push_back(std::move(id));
    }
}

bool RdmaDevice::next_event(DeviceEvent& event) {
    for (unsigned step = 0; step < steps_per_call; ++step) {
        const auto source = sources_.ready();
        if (!source) return false;
        event = {};
        bool filled = false;
        if (source == events().fd) {
            filled = read_connection_event(event);
        } else if (source == steward_.fd()) {
            filled = !steward_.work() && report_removal("failed to stop a queue pair", event);
        } else if (source == own_events_.fd()) {
            filled = read_own_event(event);
        } else if (source == address_watch_.fd()) {
            address_watch_.clear();
            filled = check_link(event);
        } else {
            filled = read_adapter_event(event);
        }
        if (filled) return true;
    }
    return false;
}

bool RdmaDevice::read_own_event(DeviceEvent& event) {
    if (RdmaChannel* channel = take_first(failed_)) {
        event = channel->failure();
        return true;
    }
    own_events_.silence();
    return check_link(event);
}

bool RdmaDevice::read_connection_event(DeviceEvent& event) {
    rdma_cm_event* received = nullptr;
    if (rdma_get_cm_event(&events(), &received) != 0) {
        return give_up_on(events().fd, event);
    }
    const rdma_cm_event heard = *received;
    if (const rdma_conn_param& peer = heard.param.conn; peer.private_data != nullptr) {
        std::memcpy(event.private_data.data(), peer.private_data,
                    std::min<std::size_t>(peer.private_data_len, event.private_data.size()));
    }
    // Destroying an identifier waits until its events have been acknowledged.
    rdma_ack_cm_event(received);

    switch (heard.event) {
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            event.kind = DeviceEvent::Kind::request;
            event.privileged_source =
                ntohs(heard.id->route.addr.dst_sin.sin_port) < IPPORT_RESERVED;
            event.incoming = std::make_unique<RdmaChannel>(*this, IdHandle{heard.id});
            return true;
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            if (heard.id == listener_.id.get()) let_go_of(*heard.id->verbs);
            return heard.id == listener_.id.get() && report_removal("is being removed", event);
        case RDMA_CM_EVENT_ADDR_CHANGE:
            return report_removal("has lost its address to another port", event);
        default:
            auto* channel = static_cast<RdmaChannel*>(heard.id->context);
            return channel != nullptr && channel->hear(heard.event, heard.status, event);
    }
}

bool RdmaDevice::read_adapter_event(DeviceEvent& event) {
    ibv_async_event heard{};
    if (ibv_get_async_event(adapter_->context(), &heard) != 0) {
        return give_up_on(adapter_->context()->async_fd, event);
    }
    ibv_ack_async_event(&heard);
    switch (heard.event_type) {
        case IBV_EVENT_DEVICE_FATAL:
            return report_removal("has failed or gone", event);
        case IBV_EVENT_CQ_ERR:
            return report_removal("has overrun a completion queue", event);
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_GID_CHANGE:
            return check_link(event);
        default:
            // A QP's own errors reach its lane, as flushes.
            return false;
    }
}

/// Unless errno says that a read is worth repeating. The source would be readable for ever.
bool RdmaDevice::give_up_on(int source, DeviceEvent& event) {
    if (errno == EAGAIN || errno == EINTR || errno == ENOMEM) return false;
    const Error error = system_error("read its events");
    sources_.remove(source);
    return report_removal(("has failed: " + error.message).c_str(), event);
}

bool RdmaDevice::check_link(DeviceEvent& event) {
    const auto found = locate(host_.address, host_.interface);
    // Where the addresses cannot be listed, the last word on them stands.
    if (found) {
        const std::optional<HostAddress>& place = *found;
        if (place && place->interface != host_.interface) {
            return report_removal("has lost its address to another interface", event);
        }
        host_.running = place && place->running;
    }
    if (!host_.running || !adapter_->port_active()) return report_link(Link::down, event);
    if (link_ == Link::down) {
        // RoCE learns of an address a moment after IP does, and says so with an event.
        const auto trial = Listener::bind(host_, 0);
        if (!trial) return false;
        if (trial->id->verbs != listener_.id->verbs || trial->id->port_num != adapter_->port()) {
            return report_removal("has lost its address to another port", event);
        }
    }
    hanging_up_.clear();
    return report_link(Link::up, event);
}

bool RdmaDevice::report_link(Link link, DeviceEvent& event) {
    if (link_ == link || link_ == Link::removed) return false;
    link_ = link;
    event.kind = link == Link::up     ? DeviceEvent::Kind::link_up
                 : link == Link::down ? DeviceEvent::Kind::link_down
                                      : DeviceEvent::Kind::removed;
    return true;
}

bool RdmaDevice::report_removal(const char* cause, DeviceEvent& event) {
    if (!report_link(Link::removed, event)) return false;
    log::warning("%s (%s) %s", adapter_->name(), address_text(host_.address).c_str(), cause);
    return true;
}

}  // namespace ulnet::driver::rdmacm
