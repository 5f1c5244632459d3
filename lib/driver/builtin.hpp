#pragma once

#include <memory>
#include <vector>

#include <ulnet/driver.hpp>

namespace ulnet::driver {

/// The drivers that are part of the library, as listed in drivers/builtin.cpp.
std::vector<std::unique_ptr<Driver>> builtin_drivers();

}  // namespace ulnet::driver
