#pragma once

/// \file
/// Taking an address and a port from rdma_cm, and saying why that failed.

#include <cstdint>

#include <ulnet/error.hpp>

#include "rdmacm/handles.hpp"
#include "rdmacm/host_address.hpp"

namespace ulnet::driver::rdmacm {

Result<IdHandle> make_id(rdma_event_channel& events, void* context);
/// Gives 0 or an errno.
int bind_id(rdma_cm_id& id, std::uint32_t address, unsigned port);

/// An identifier that holds an address and a port of an RDMA device, and the events' channel.
struct Listener {
    /// Port 0 stands for any that is free.
    static Result<Listener> bind(const HostAddress& host, unsigned port);
    Result<> listen() const;

    EventChannelHandle events;
    IdHandle id;
};

}  // namespace ulnet::driver::rdmacm
