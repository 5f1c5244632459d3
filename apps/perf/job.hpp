#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include <ulnet/error.hpp>

namespace ulnet::perf {

/// This process's part in what `mpirun` or `srun` started.
class Job {
public:
    static Result<std::unique_ptr<Job>> join();
    virtual ~Job() = default;

    /// Shares `text` under a key that is new, and begins a barrier.
    virtual Result<> publish(const std::string& key, const std::string& text) = 0;
    /// Waits at most `limit`, and returns whether every rank has published.
    virtual Result<bool> await(std::chrono::nanoseconds limit) = 0;
    /// What a rank has published, if that is known here.
    virtual std::optional<std::string> fetch(unsigned from, const std::string& key) = 0;
    /// Asks the launcher to end every rank.
    virtual void abort(int status, const std::string& reason) = 0;

    std::string name;
    unsigned rank = 0, size = 0;
    unsigned local_rank = 0, local_size = 0;  ///< Among the ranks of this host.
};

}  // namespace ulnet::perf
