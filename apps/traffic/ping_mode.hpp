#pragma once

/// \file
/// The mode `ping`: LNet's own ping, which every node answers.

#include "traffic/round_trips.hpp"

namespace ulnet::traffic {

Result<std::unique_ptr<Run>> start_ping(Node& node, const Workload& workload);

}  // namespace ulnet::traffic
