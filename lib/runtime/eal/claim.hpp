#pragma once

/// \file
/// How the processes of one machine share things out. A claim is a name in the abstract socket
/// namespace: it needs no file and no privilege, and it vanishes with its process.

#include <string>

#include "base/file_descriptor.hpp"
#include "runtime/eal/topology.hpp"

namespace ulnet::runtime {

/// The name is held until the descriptor closes. Fails with `already_exists` if it is held.
Result<FileDescriptor> claim_name(const std::string& name);

/// A shard's claim on a CPU. Several can be held on one CPU, and each learns of the others.
class CpuClaim {
public:
    /// Claims the best of `allowed`. Only claims of one `realm` see each other.
    static Result<CpuClaim> take(const Topology& topology, const CpuList& allowed, int device_node,
                                 const std::string& realm = "ulnet");

    unsigned cpu() const noexcept { return cpu_; }
    /// Readable from when another claim joins this CPU until the next call of `shared`.
    int fd() const noexcept { return socket_.get(); }
    /// Looks for other claims on this CPU.
    bool shared() const;

private:
    CpuClaim(std::string realm, unsigned cpu, FileDescriptor socket)
        : realm_{std::move(realm)}, cpu_{cpu}, socket_{std::move(socket)} {}

    std::string realm_;
    unsigned cpu_;
    FileDescriptor socket_;
};

}  // namespace ulnet::runtime
