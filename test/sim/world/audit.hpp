#pragma once

#include "sim/world/endpoint.hpp"

namespace ulnet::sim {

/// Fails the test unless the connection on this lane of a real node keeps o2iblnd's credit
/// invariants. If its peer is a real node too, every credit of both must be accounted for.
void audit_credits(const Endpoint& lane);

}  // namespace ulnet::sim
