/// \file
/// Steady traffic for Valgrind to count. A hub has SHARDS shards, each with a peer of its own,
/// and one thread steps them all, so that the counts do not depend on timing.
///
///     bench_steady SHARDS [trace]
///
/// Under callgrind it makes a dump named `WORK|MESSAGES` for each kind of work. With `trace`
/// it does less, for Lackey, and says whose turn it is.

#include <valgrind/callgrind.h>

#include <array>
#include <atomic>
#include <deque>

#include "flood.hpp"

namespace ulnet::bench {
namespace {

struct Work {
    const char* name;
    std::size_t size, depth, messages;
    bool ack = false;
    bool own_memory = false;
    bool inward = false;  ///< The peers send to the hub.
};

constexpr std::size_t largest = 65536;

/// Set by the argument `trace`.
bool tracing = false;

/// Makes a dump of all that `body` does in this thread.
template <class Body>
void count(const char* name, std::size_t messages, Body body) {
    const std::string label = name + ("|" + std::to_string(messages));
    VALGRIND_PRINTF("counting %s\n", name);
    CALLGRIND_ZERO_STATS;
    CALLGRIND_TOGGLE_COLLECT;
    body();
    CALLGRIND_TOGGLE_COLLECT;
    VALGRIND_PRINTF("counted\n");
    CALLGRIND_DUMP_STATS_AT(label.c_str());
}

/// One end of a shard's traffic. Not even the benchmark's own state shares a cache line.
struct alignas(128) End {
    End(Node& node, unsigned index, Nid other)
        : peer{other},
          buffer{must(node.allocate(largest))},
          region{must(node.register_memory(memory))},
          puts{node.shard(index)},
          gets{node.shard(index)} {
        puts.accept(buffer.bytes());
    }

    template <class Op>
    Flood<Op>& flood() {
        return std::get<Flood<Op>&>(std::tie(puts, gets));
    }

    template <class Op>
    void load(const Work& work) {
        Op op{.target = peer, .portal = portal};
        const auto bytes = (work.own_memory ? region : buffer).bytes().first(work.size);
        if constexpr (std::is_same_v<Op, Put>) {
            op.ack = work.ack;
            op.payload = bytes;
        } else {
            op.sink = bytes;
        }
        flood<Op>().send(std::vector(Flood<Op>::burst, op), work.depth, 0);
    }

    std::array<std::byte, largest> memory{};
    Nid peer;
    Region buffer, region;
    Flood<Put> puts;
    Flood<Get> gets;
};

class Rig {
public:
    explicit Rig(unsigned shards) : hub_{start(1, shards)} {
        for (unsigned shard = 0; shard < shards; ++shard) {
            must(hub_.place(shm_nid(100 + shard), shard));
            peers_.push_back(start(100 + shard, 1));
        }
        for (unsigned shard = 0; shard < shards; ++shard) {
            inner_.emplace_back(hub_, shard, shm_nid(100 + shard));
            outer_.emplace_back(peers_[shard], 0, shm_nid(1));
        }
    }

    template <class Op>
    void measure(const Work& work) {
        for (End& end : work.inward ? outer_ : inner_) end.load<Op>(work);
        const std::size_t messages = work.messages / (tracing ? 16 : 1);
        run<Op>(work, messages, false);
        run<Op>(work, messages, false);
        count(work.name, messages * inner_.size(), [&] { run<Op>(work, messages, true); });
    }

private:
    static Node start(unsigned address, unsigned shards) {
        Settings settings = settings_for({shm_nid(address)});
        settings.limits = small_limits;
        settings.limits.heap_bytes *= shards;
        return start_node(settings, shards);
    }

    template <class Op>
    void run(const Work& work, std::size_t messages, bool counted) {
        std::deque<End>& senders = work.inward ? outer_ : inner_;
        std::deque<End>& receivers = work.inward ? inner_ : outer_;
        for (End& end : senders) end.flood<Op>().send_more(messages);
        for (bool finished = false; !finished;) {
            finished = true;
            for (unsigned shard = 0; shard < senders.size(); ++shard) {
                Flood<Op>& flood = senders[shard].flood<Op>();
                if (counted && tracing) VALGRIND_PRINTF("turn of %u\n", shard);
                flood.step();
                receivers[shard].puts.step();
                if (counted && tracing) VALGRIND_PRINTF("turn of nobody\n");
                finished = finished && flood.finished();
            }
            if (!counted) sched_yield();
        }
    }

    Node hub_;
    std::deque<Node> peers_;
    std::deque<End> inner_, outer_;
};

/// One of each thing that the datapath must not do, to show that they are counted.
void control() {
    static std::atomic<unsigned> locked;
    count("control", 1, [] {
        void* volatile memory = std::malloc(1);
        std::free(memory);
        ++locked;
        sched_yield();
    });
}

}  // namespace
}  // namespace ulnet::bench

int main(int argc, char** argv) {
    using namespace ulnet;
    using namespace ulnet::bench;
    if (argc < 2) die("usage: bench_steady SHARDS [trace]");
    tracing = argc > 2;
    VALGRIND_PRINTF("stack at %p\n", static_cast<void*>(&argc));
    Rig rig(std::stoul(argv[1]));
    CALLGRIND_START_INSTRUMENTATION;
    rig.measure<Put>({"put 8", 8, 1024, 4096});
    rig.measure<Put>(
        {.name = "put 8 inward", .size = 8, .depth = 1024, .messages = 4096, .inward = true});
    rig.measure<Put>({"put 8, one at a time", 8, 1, 256});
    rig.measure<Put>({"put 8 with ACK", 8, 1024, 4096, true});
    rig.measure<Get>({"get 8", 8, 1024, 4096});
    rig.measure<Put>({"put 1K", 1024, 128, 512});
    rig.measure<Put>({"put 64K", largest, 16, 32});
    rig.measure<Get>({"get 64K", largest, 16, 32});
    rig.measure<Put>({"put 64K from malloc", largest, 16, 32, false, true});
    control();
}
