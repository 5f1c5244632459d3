/// \file
/// One shard, the hub, and its peers in a second process: 8-byte PUTs among many peers, many match
/// entries, or across shards.
///
///     bench_scale [NAME=NUMBER]...
///
/// takes the fields of Setup, and prints its figures as JSON.

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <deque>
#include <fstream>
#include <map>
#include <numeric>
#include <random>
#include <thread>

#include "flood.hpp"

namespace ulnet::bench {
namespace {

struct Setup {
    unsigned peers = 1, busy = 1;   ///< The rest are connected, and then idle.
    unsigned entries = 1, hit = 1;  ///< Posted at the first peer, and aimed at.
    unsigned inward = 0;            ///< The peers send to the hub.
    unsigned cross_shard = 0;       ///< The hub's second shard owns the peers.
    unsigned milliseconds = 100, cpu = 0, other_cpu = 1;
};

constexpr std::size_t burst = Flood<Put>::burst, depth = 4 * burst;  // As ulnet-perf's.
constexpr unsigned most_busy = 64;
/// Enough full frames to touch every page of a connection's rings.
constexpr unsigned frames_in_a_lap = 16;
const Nid hub_nid = shm_nid(1);

Nid peer_nid(unsigned index) { return shm_nid(1000 + index); }

enum class Stage { starting, listening, measuring };

/// Shared between the two processes.
struct Board {
    alignas(128) std::atomic<Stage> stage{Stage::starting};
    alignas(128) std::atomic<std::uint64_t> arrived{0};
};

std::uint64_t bits_of_entry(std::uint64_t index) { return index << 6; }

[[noreturn]] void run_peers(const Setup& setup, Board& board) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::deque<Node> nodes;
    std::deque<Buffer> buffers;
    std::deque<Flood<Put>> ends;
    // One CPU plays every peer, so they are the interfaces of as few nodes as can be.
    for (unsigned first = 0; first < setup.peers; first += max_interfaces) {
        std::vector<Nid> nids;
        for (unsigned i = first; i < setup.peers && nids.size() < max_interfaces; ++i) {
            nids.push_back(peer_nid(i));
        }
        Settings settings = settings_for(nids);
        if (first != 0) settings.limits = small_limits;
        // Or the hub would learn that several of its peers are one.
        settings.global.discovery = setup.peers == 1;
        Node& node = nodes.emplace_back(start_node(settings));
        const Buffer& buffer = buffers.emplace_back(must(node.allocate(max_unregistered)));
        Flood<Put>& end = ends.emplace_back(node.shard(0));
        for (unsigned entry = 0; entry < (first == 0 ? setup.entries : 1); ++entry) {
            end.accept(buffer.bytes(), bits_of_entry(entry));
        }
    }
    pin_to(setup.other_cpu);
    for (board.stage = Stage::listening; board.stage != Stage::measuring;) {
        for (unsigned i = 0; i < ends.size(); ++i) ends[i].step();
        // Their management threads have connections to accept.
        sched_yield();
    }
    const unsigned busy_nodes = (setup.busy + max_interfaces - 1) / max_interfaces;
    for (unsigned node = 0; setup.inward != 0 && node < busy_nodes; ++node) {
        std::vector<Put> puts;
        for (unsigned id = 0; id < std::min(max_interfaces, setup.busy - node * max_interfaces);
             ++id) {
            puts.insert(puts.end(), burst,
                        {.target = hub_nid,
                         .portal = portal,
                         .via = static_cast<InterfaceId>(id),
                         .payload = buffers[node].bytes().first(8)});
        }
        ends[node].send(puts, std::max(depth, puts.size()));
    }
    for (const auto busy_end = ends.begin() + busy_nodes;;) {
        std::uint64_t arrived = 0;
        for (auto end = ends.begin(); end != busy_end; ++end) {
            end->step();
            arrived += end->arrived();
        }
        board.arrived.store(arrived, std::memory_order_relaxed);
    }
}

/// Resident memory, shared pages included, and page tables.
double memory_in_use() {
    std::ifstream status{"/proc/self/status"};
    double bytes = 0;
    for (std::string word; status >> word;) {
        if (word != "VmRSS:" && word != "VmPTE:") continue;
        status >> word;
        bytes += 1024 * std::stod(word);
    }
    return bytes;
}

class Hub {
public:
    explicit Hub(const Setup& setup)
        : setup_{setup},
          node_{start_node(settings_for({hub_nid}), setup.cross_shard + 1)},
          buffer_{must(node_.allocate(max_unregistered))},
          owner_{node_.shard(setup.cross_shard)},
          flood_{node_.shard(0)} {
        flood_.accept(buffer_.bytes());
        if (setup.cross_shard != 0) must(node_.place(peer_nid(0), 1));
        pin_to(setup.cpu);
    }

    /// Until every peer has acknowledged a message.
    Seconds connect() {
        const Stopwatch watch;
        exchange(flood_, to_each(Put{.ack = true}), 1);
        return watch.elapsed();
    }

    void fill_rings() {
        exchange(flood_, to_each(Put{.payload = buffer_.bytes().first(2048)}), 2 * frames_in_a_lap);
        Flood<Get> getter{node_.shard(0)};
        exchange(getter, to_each(Get{.sink = buffer_.bytes().first(2048)}), 2 * frames_in_a_lap);
    }

    double rate(const Board& board) {
        if (setup_.inward == 0)
            flood_.send(traffic(), std::max<std::size_t>(depth, setup_.busy * burst));
        const auto arrived = [&] { return flood_.arrived() + board.arrived.load(); };
        double rate = 0;
        const Seconds length{setup_.milliseconds / 1e3};
        for (const Seconds phase : {length / 2, length}) {
            const Stopwatch watch;
            const std::uint64_t before = arrived();
            while (watch.elapsed() < phase) {
                for (int i = 0; i < 64; ++i) step(flood_);
            }
            rate = static_cast<double>(arrived() - before) / watch.elapsed().count();
        }
        return rate;
    }

private:
    template <class Op>
    void step(Flood<Op>& flood) {
        flood.step();
        if (setup_.cross_shard != 0) owner_.poll();
    }

    template <class Op>
    std::vector<Op> to_each(Op model) const {
        std::vector<Op> operations;
        model.portal = portal;
        for (unsigned peer = 0; peer < setup_.peers; ++peer) {
            model.target = peer_nid(peer);
            operations.push_back(model);
        }
        return operations;
    }

    template <class Op>
    void exchange(Flood<Op>& flood, const std::vector<Op>& operations, unsigned times) {
        for (flood.send(operations, depth, times * operations.size()); !flood.finished();) {
            step(flood);
            sched_yield();
        }
    }

    /// A burst for each busy peer in turn. Every setup cycles through the same number of PUTs.
    std::vector<Put> traffic() const {
        std::mt19937 random{1};
        std::vector<unsigned> entries(setup_.entries);
        std::iota(entries.begin(), entries.end(), 0);
        std::shuffle(entries.begin(), entries.end(), random);
        std::vector<Put> puts;
        for (std::size_t i = 0; i < most_busy * burst; ++i) {
            puts.push_back({.target = peer_nid(i / burst % setup_.busy),
                            .portal = portal,
                            .match_bits = bits_of_entry(entries[random() % setup_.hit]),
                            .payload = buffer_.bytes().first(8)});
        }
        return puts;
    }

    const Setup setup_;
    Node node_;
    Buffer buffer_;
    Shard& owner_;
    Flood<Put> flood_;
};

Setup parse_setup(std::span<char*> words) {
    Setup setup;
    const std::map<std::string, unsigned*> fields{{"peers", &setup.peers},
                                                  {"busy", &setup.busy},
                                                  {"entries", &setup.entries},
                                                  {"hit", &setup.hit},
                                                  {"inward", &setup.inward},
                                                  {"cross_shard", &setup.cross_shard},
                                                  {"cpu", &setup.cpu},
                                                  {"other_cpu", &setup.other_cpu},
                                                  {"milliseconds", &setup.milliseconds}};
    for (const std::string word : words) {
        const std::size_t equals = word.find('=');
        const auto field = fields.find(word.substr(0, equals));
        if (field == fields.end()) die("no such setting: " + word);
        *field->second = std::stoul(word.substr(equals + 1));
    }
    if (setup.busy > std::min(setup.peers, most_busy) || setup.hit > setup.entries) {
        die("there are not that many peers or entries");
    }
    return setup;
}

}  // namespace
}  // namespace ulnet::bench

int main(int argc, char** argv) {
    using namespace ulnet::bench;
    const Setup setup = parse_setup({argv + 1, argv + argc});
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    const pid_t child = page != MAP_FAILED ? (new (page) Board, fork()) : -1;
    if (child < 0) die("cannot start the peers");
    Board& board = *static_cast<Board*>(page);
    if (child == 0) run_peers(setup, board);

    Hub hub{setup};
    while (board.stage == Stage::starting) {
        if (waitpid(child, nullptr, WNOHANG) != 0) die("the peers did not start");
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    const double memory_before = memory_in_use();
    const Seconds connecting = hub.connect();
    hub.fill_rings();
    const double memory = memory_in_use() - memory_before;
    board.stage = Stage::measuring;
    const double rate = hub.rate(board);
    std::printf(R"({"messages_per_s": %f, "connect_s": %f, "bytes_per_peer": %f})"
                "\n",
                rate, connecting.count(), memory / setup.peers);
    std::fflush(stdout);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    std::_Exit(0);
}
