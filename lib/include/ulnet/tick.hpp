#pragma once

#include <chrono>

namespace ulnet {

/// Time since some moment before the process started. It never goes back.
using Tick = std::chrono::nanoseconds;

}  // namespace ulnet
