#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <ulnet/node.hpp>

#include "runtime/eal/lcore.hpp"
#include "runtime/eal/topology.hpp"

namespace ulnet::runtime {

/// The process's EAL. It cannot be started twice, so it stays for as long as the process does.
class Eal {
public:
    /// Starts EAL, with room for the nodes that `launch` announces, unless it is running already.
    static Result<Eal*> get(const Launch& launch, const Limits& limits);

    const Topology& topology() const noexcept { return topology_; }
    /// Whether ulnet started it with core options, so that its lcores are meant for ulnet.
    bool cores_named() const noexcept { return cores_named_; }
    static std::vector<unsigned> workers();
    /// The main lcore if that is ours and free, or else a thread like it.
    std::unique_ptr<Lcore> management_lcore();

private:
    class MainThread;
    class MainLcore;

    explicit Eal(Topology topology);
    Result<> start(const Launch& launch, const Limits& limits);

    Topology topology_;
    bool cores_named_ = false;
    std::optional<Error> refusal_;  ///< EAL keeps half of what it parsed before it failed.
    MainThread* main_ = nullptr;    ///< Null if the application started EAL.
};

}  // namespace ulnet::runtime
