#pragma once

#include <memory>

#include <ulnet/driver.hpp>

namespace ulnet::driver::mlx5 {

/// Drives a ConnectX's rings directly, with no call to libibverbs for a message.
std::unique_ptr<Driver> make_driver();

}  // namespace ulnet::driver::mlx5
