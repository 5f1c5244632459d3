#pragma once

/// \file
/// Where EAL's telemetry socket goes. Processes that share a file prefix probe each other's sockets
/// as they start, which blocks if one is stopped, so each takes a prefix that nobody else has.

#include <string>

#include "base/file_descriptor.hpp"

namespace ulnet::runtime {

struct FilePrefix {
    std::string name;  ///< Empty if EAL's runtime directory is unusable.
    FileDescriptor claim;
};

/// EAL's default, `rte`, if that is free, or else the first free one of `ulnet1`, `ulnet2`...
FilePrefix claim_file_prefix();

/// EAL unlinks its socket at exit, even in a forked child, and leaves the directory. These two go
/// either side of `rte_eal_init`, so that their exit handlers go either side of EAL's.
void before_telemetry_listens();
/// `socket` is the path that it listens at.
void after_telemetry_listens(const std::string& socket, FilePrefix prefix);

}  // namespace ulnet::runtime
