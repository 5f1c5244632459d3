#pragma once

#include <string>

#include "conformance/rig.hpp"

namespace ulnet::conformance {

/// Puts the sides of the next Rig on the model's two addresses.
inline void use_model(const std::string& name) {
    options().a = must(parse_interface("127.0.0.1@o2ib,driver=" + name));
    options().b = must(parse_interface("127.0.0.2@o2ib,driver=" + name));
    // rdma_cm opens a context for good when it is first used, which a Rig would take for a leak.
    driver::numa_node_of(options().a);
}

}  // namespace ulnet::conformance
