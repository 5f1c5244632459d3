#pragma once

/// \file
/// Any number of nodes on a simulated fabric, in one thread. A seed decides all that happens.

#include <cstdio>
#include <string>
#include <string_view>

#include "sim/world/node.hpp"
#include "sim/world/raw_peer.hpp"

namespace ulnet::sim {

/// How a stock kernel ranks NIDs when two nodes dial each other at once.
enum class KernelRule : std::uint8_t { before_2_16, from_2_16 };

class World : public Fabric {
public:
    explicit World(std::uint64_t seed = 1);
    ~World();

    /// The node is running when this returns.
    SimNode& add_node(NodeSpec spec = {});
    /// With no NID, it takes the next node's.
    RawPeer& add_peer(Nid nid = any_nid, const Hardware& hardware = {});
    std::deque<SimNode>& nodes() { return nodes_; }
    /// Has a node without extensions settle races as a kernel does. By itself it refuses only
    /// what both kinds of kernel would, so its port refuses the rest.
    void race_as_kernel(SimNode& node, KernelRule rule);

    /// These stop early if the test has failed.
    void run_for(Tick duration);
    /// Asks `done` after every step. Returns false if `limit` passed first.
    bool run_until(const std::function<bool()>& done, Tick limit = 10s);

    /// How many of the lines that the nodes have logged hold `text`.
    std::size_t logged(std::string_view text) const;

    std::vector<std::string> log;
    /// Prints the log as it grows, with a trace of every frame. ULNET_SIM_VERBOSE sets it.
    bool verbose;
    /// Checks the credits of a shard's connections after each pass that had work.
    bool audits = true;
    /// A thread runs again within this time of a busy pass, or of being woken.
    Tick max_pass_time = 2us;
    /// If set, the real time that management and shards take is added to it.
    std::optional<std::chrono::nanoseconds> time_in_nodes;

    // For the simulator's own parts.
    Tick pass_time() { return random.between(200ns, max_pass_time); }
    std::uint64_t new_incarnation() { return next_incarnation_ += 0x10000; }
    /// Says whose code runs while it lives.
    class Running {
    public:
        Running(World& world, SimNode& node, int thread);
        ~Running();

    private:
        World& world_;
    };

private:
    Nid next_nid(unsigned rail) const;
    void add_to_log(std::string_view line);

    SimNode* running_ = nullptr;
    std::uint64_t next_incarnation_ = 0x5100000000;
    std::FILE* log_stream_;
    std::FILE* outer_log_stream_;
    std::deque<SimNode> nodes_;
    std::deque<RawPeer> peers_;
};

}  // namespace ulnet::sim
