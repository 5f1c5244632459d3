#pragma once

/// \file
/// The modes `selftest ping`, `selftest read` and `selftest write`. This node is both console and
/// client, so a target needs only `lnet_selftest`, or a Server.

#include "traffic/traffic.hpp"

namespace ulnet::traffic {

Result<> check_selftest(const Workload& workload);
Result<std::unique_ptr<Run>> start_selftest(Node& node, const Workload& workload);

}  // namespace ulnet::traffic
