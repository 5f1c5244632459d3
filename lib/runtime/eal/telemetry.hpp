#pragma once

#include <functional>

#include <ulnet/status.hpp>

namespace ulnet::runtime {

/// Serves a node's tables through DPDK telemetry for as long as it exists:
///
///     /ulnet/TABLE[,NID][,from=ROW][,node=INDEX]
///
/// A reply has `total` and `rows`, and `next` if the rest did not fit. `/ulnet/nodes` lists the
/// process's nodes by index.
class Telemetry {
public:
    explicit Telemetry(std::function<Status()> status);
    Telemetry(const Telemetry&) = delete;
    Telemetry& operator=(const Telemetry&) = delete;
    /// Waits for a request that is under way.
    ~Telemetry();

private:
    std::function<Status()> status_;
};

}  // namespace ulnet::runtime
