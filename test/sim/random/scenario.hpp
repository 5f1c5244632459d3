#pragma once

#include <cstdint>
#include <string>

namespace ulnet::sim {

struct Verdict {
    std::string failure;  ///< Empty if all went well.
    std::uint64_t digest, steps, messages;
};

/// Makes a world from the seed, and puts it through races, traffic and faults. The seed also
/// chooses the number of nodes, unless that is given.
Verdict run_scenario(std::uint64_t seed, unsigned nodes = 0);

}  // namespace ulnet::sim
