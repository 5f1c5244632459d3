#include "rdmacm/listener.hpp"

#include <sys/socket.h>

#include <fmt/core.h>

#include "rdmacm/descriptors.hpp"

namespace ulnet::driver::rdmacm {
namespace {

Error no_device(const HostAddress& host) {
    return {Errc::no_device,
            fmt::format("the interface {0} ({1}) has no RDMA device; choose one that `rdma link` "
                        "lists, or add soft-RoCE with `rdma link add rxe_{0} type rxe netdev {0}`",
                        host.interface, address_text(host.address))};
}

Error bind_error(const HostAddress& host, unsigned port, int os_error) {
    const std::string address = address_text(host.address);
    switch (os_error) {
        case ENODEV:
            if (host.running) return no_device(host);
            return {Errc::interface_down,
                    fmt::format("the interface {0} ({1}) is down; check its cable, or bring it up "
                                "with `ip link set {0} up`",
                                host.interface, address)};
        case EADDRINUSE:
        case EADDRNOTAVAIL:  // The port's holder listens on every address.
            return {Errc::address_in_use,
                    fmt::format("port {} of {} is taken, by the kernel's LNet or another process; "
                                "stop that, or give ulnet a second address with `ip address add "
                                "ADDRESS/BITS dev {}` and use its NID",
                                port, address, host.interface)};
        case EACCES:
            return {Errc::permission_denied,
                    fmt::format("listening on port {} of {} needs privilege; run as root, or grant "
                                "it with `setcap cap_net_bind_service+ep PROGRAM`, or give every "
                                "node the same service=PORT of 1024 or more",
                                port, address)};
        default:
            return system_error(fmt::format("take port {} of {}", port, address), os_error);
    }
}

Error events_error(const HostAddress& host, int os_error) {
    if (os_error == ENODEV || os_error == ENOENT) {
        Error error = no_device(host);
        error.message += "; if it is listed, load rdma_ucm and check /dev/infiniband";
        return error;
    }
    return system_error("open /dev/infiniband/rdma_cm", os_error);
}

}  // namespace

Result<IdHandle> make_id(rdma_event_channel& events, void* context) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(&events, &id, context, RDMA_PS_TCP) != 0) {
        return fail(system_error("make an rdma_cm identifier"));
    }
    return IdHandle{id};
}

int bind_id(rdma_cm_id& id, std::uint32_t address, unsigned port) {
    sockaddr_in local = socket_address(address, port);
    return rdma_bind_addr(&id, reinterpret_cast<sockaddr*>(&local)) == 0 ? 0 : errno;
}

Result<Listener> Listener::bind(const HostAddress& host, unsigned port) {
    EventChannelHandle events{rdma_create_event_channel()};
    if (!events) return fail(events_error(host, errno));
    auto id = make_id(*events, nullptr);
    if (!id) return fail(id.error());
    if (const int os_error = bind_id(**id, host.address, port)) {
        return fail(bind_error(host, port, os_error));
    }
    // A loopback address is bound to no device.
    if ((*id)->verbs == nullptr) return fail(no_device(host));
    return Listener{std::move(events), std::move(*id)};
}

Result<> Listener::listen() const {
    if (rdma_listen(id.get(), SOMAXCONN) != 0) return fail(system_error("listen for RDMA peers"));
    return {};
}

}  // namespace ulnet::driver::rdmacm
