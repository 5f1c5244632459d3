#pragma once

/// \file
/// The modes that talk to a Server: put, get and pingpong.

#include "traffic/traffic.hpp"

namespace ulnet::traffic {

Result<> check_client(const Workload& workload);
Result<std::unique_ptr<Run>> start_client(Node& node, const Workload& workload);

}  // namespace ulnet::traffic
