#pragma once

#include <cstddef>
#include <memory>

#include "base/object_source.hpp"
#include "runtime/eal/topology.hpp"

namespace ulnet::runtime {

/// An rte_mempool for one thread, on `numa_node`, in hugepages if there are enough. All its pages
/// are there when this returns.
Result<std::unique_ptr<ObjectSource>> make_mempool(const Topology& topology, int numa_node,
                                                   const char* name, std::size_t size,
                                                   unsigned count);

}  // namespace ulnet::runtime
