#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include <ulnet/status.hpp>

#include "runtime/eal/topology.hpp"

namespace ulnet::runtime {

/// Starts a thread that takes no signal but its own faults. Nor do the threads that it starts.
Result<std::thread> start_quiet_thread(std::function<void()> body);

/// A thread that a node has for as long as it keeps this. The destructor waits for the body.
class Lcore {
public:
    virtual ~Lcore() = default;

    /// At most once.
    virtual Result<> launch(std::function<void()> body) = 0;
    /// Known once launched.
    unsigned id() const noexcept { return id_; }
    const CpuList& cpus() const noexcept { return cpus_; }

protected:
    unsigned id_ = no_lcore;
    CpuList cpus_;
};

/// A new thread, registered with EAL.
std::unique_ptr<Lcore> make_thread_lcore(std::string name, CpuList cpus);
/// One of EAL's idle workers.
Result<std::unique_ptr<Lcore>> borrow_worker_lcore(unsigned id);

}  // namespace ulnet::runtime
