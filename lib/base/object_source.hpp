#pragma once

namespace ulnet {

/// Where a Pool gets its memory: an rte_mempool in a real node. Destroying it frees every object.
class ObjectSource {
public:
    virtual ~ObjectSource() = default;
    /// A new object, aligned to a cache line, or null when all have been taken. Never blocks.
    virtual void* take() noexcept = 0;
};

}  // namespace ulnet
