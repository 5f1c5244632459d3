#pragma once

/// \file
/// All that an RDMA driver calls: it brings a transport, and gets a Device.

#include <memory>
#include <string_view>

#include <ulnet/driver.hpp>

#include "rdmacm/datapath.hpp"

namespace ulnet::driver::rdmacm {

/// A transport, as management sees it.
struct Backend {
    std::string_view name;
    Result<> (*check)(Adapter& adapter);
    std::unique_ptr<QueueCore> (*make_queue)(Adapter& adapter, Steward& steward);
    Windows windows = Windows::if_sound;
};

template <Transport T>
Backend backend_of() {
    return {T::name, &T::check,
            [](Adapter& adapter, Steward& steward) -> std::unique_ptr<QueueCore> {
                return std::make_unique<QueueOver<T>>(adapter, steward);
            }};
}

/// For `Driver::open`.
Result<std::unique_ptr<Device>> open(const DeviceRequest& request, const Backend& backend);

/// The device that `open` would use, or null. It is librdmacm's, and lasts until it is removed.
ibv_device* device_of(const InterfaceSettings& interface);

/// For `Driver::numa_node`.
int numa_node(const InterfaceSettings& interface);

}  // namespace ulnet::driver::rdmacm
