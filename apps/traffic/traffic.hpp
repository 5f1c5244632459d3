#pragma once

/// \file
/// Traffic that runs on a node's shards, while another thread starts, watches and stops it.
/// Nothing here may be called from a shard.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/ulnet.hpp>

#include "traffic/histogram.hpp"

namespace ulnet::traffic {

inline constexpr std::size_t max_targets = 8192;
inline constexpr unsigned max_depth = 16384;
inline constexpr std::uint32_t max_offset = 65536;
inline constexpr std::size_t max_mixed_sizes = 16;
inline constexpr std::uint64_t max_count = std::uint64_t{1} << 48;
inline constexpr double max_rate = 1e9;
inline constexpr Tick min_timeout = std::chrono::milliseconds{100};
inline constexpr Tick max_timeout = std::chrono::hours{1};

/// What to send. Depth, count and rate are for each target.
struct Workload {
    std::string mode = "put";  ///< The name of one of `modes()`.
    std::vector<Nid> targets;
    std::vector<std::uint32_t> sizes{8};  ///< Messages take these in turn.
    unsigned depth = 0;                   ///< Messages under way. 0: `effective_depth` chooses.
    std::uint64_t count = 0;              ///< 0: no limit.
    Tick duration{0};                     ///< 0: no limit.
    Tick warmup = std::chrono::milliseconds{100};  ///< It also ends after `count` messages.
    Tick timeout = std::chrono::seconds{10};       ///< A target silent for this long has failed.
    double rate = 0;           ///< Messages offered a second. 0: as many as will go.
    std::uint32_t offset = 0;  ///< How far each payload lies from the start of a cache line.
    bool verify = false;
    bool ack = false;
    bool bidirectional = false;  ///< The target sends the same traffic back meanwhile.
    bool cold = false;           ///< Cycle through more buffers than the caches hold.
    bool user_memory = false;    ///< Registered `malloc` memory, instead of ulnet's allocator.
    bool force = false;          ///< selftest: take over another console's session.
};

/// What has passed between this node and one target since the warm-up.
struct Reading {
    Nid target;
    unsigned shard = 0;
    std::optional<unsigned> remote_shard;  ///< Which of the target's shards served it, if it said.
    /// While running, what has completed here. Once finished, what the receivers counted.
    std::uint64_t messages = 0, bytes = 0;
    std::uint64_t errors = 0;
    Tick elapsed{0};
    Histogram latency;             ///< Empty if the workload measures none.
    std::optional<Error> failure;  ///< The first. Its message names the target.

    double messages_per_s() const noexcept;
    double bytes_per_s() const noexcept;
    /// Adds a reading taken side by side with this one: the longer time, and the first failure.
    void add(const Reading& other);
};

Reading total(std::span<const Reading> readings);

/// A workload under way. Destroying it stops it and waits. It must not outlive its node.
class Run {
public:
    virtual ~Run() = default;
    /// Asks it to send no more, and to collect its final counts. That takes a bounded time.
    virtual void stop() = 0;
    /// Waits at most `limit`, and returns whether the traffic to every target has ended.
    virtual bool wait(Tick limit) = 0;
    /// One for each target, in the workload's order. It never holds up a shard.
    virtual std::vector<Reading> read() const = 0;
};

struct Mode {
    std::string_view name;  ///< One word, or two as in `selftest read`.
    std::string_view summary;
    Result<std::unique_ptr<Run>> (*start)(Node& node, const Workload& workload);
    /// Refuses, as `invalid_argument`, what this mode cannot do. May be null.
    Result<> (*check)(const Workload& workload) = nullptr;
    unsigned default_depth = 0;  ///< 0: enough to keep the pipe full at the workload's sizes.
    bool has_size = true;
};

std::span<const Mode> modes();
const Mode* find_mode(std::string_view name);

/// Checks the mode and every value's range, without touching a node.
Result<> validate(const Workload& workload);
/// The depth that a valid workload runs at.
unsigned effective_depth(const Workload& workload);

/// Validates `workload` and sets it going. Modes are handed a depth that is not 0.
Result<std::unique_ptr<Run>> start(Node& node, const Workload& workload);

/// What one shard of a Server has done since it started.
struct Served {
    std::uint64_t sessions = 0, open_sessions = 0;
    std::uint64_t messages = 0, bytes = 0, errors = 0;  ///< Warm-ups included.
};

/// The far end of every mode, on all of a node's shards, for as long as it exists.
class Server {
public:
    static Result<std::unique_ptr<Server>> start(Node& node);
    virtual ~Server() = default;
    /// One for each shard.
    virtual std::vector<Served> read() const = 0;
};

}  // namespace ulnet::traffic
