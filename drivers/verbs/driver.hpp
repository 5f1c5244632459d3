#pragma once

#include <memory>

#include <ulnet/driver.hpp>

namespace ulnet::driver::verbs {

/// Drives any InfiniBand or RoCE device through libibverbs.
std::unique_ptr<Driver> make_driver();

}  // namespace ulnet::driver::verbs
