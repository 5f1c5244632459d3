#pragma once

#include <memory>

#include <ulnet/driver.hpp>

namespace ulnet::driver::shm {

/// Connects the processes of one user on one host through shared memory.
std::unique_ptr<Driver> make_driver();

}  // namespace ulnet::driver::shm
