// One node of a soak. It serves every other, sends them mixed PUTs and GETs, and checks all that
// ulnet promises about them. It runs until SIGTERM or the time limit, and then prints its counts.
//
// After SIGUSR1 it only serves. A broken promise ends it at once, with status 3.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <deque>
#include <random>
#include <set>

#include <ulnet/ulnet.hpp>

namespace {

using namespace ulnet;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::uint8_t put_portal = 20, get_portal = 21;
constexpr unsigned slots_per_target = 6, inboxes_per_shard = 4;
constexpr std::size_t max_skew = 8;
constexpr int poison = 0xee;
/// How long after its deadline an operation may still lack its event.
constexpr Tick grace = 20s;

std::atomic<bool> hushing{false};

[[noreturn]] void broken(const char* promise, Nid peer, Errc status = Errc::ok) {
    std::fprintf(stderr, "BROKEN: %s (%s, %s)\n", promise, NidText{peer}.c_str(), name(status));
    std::_Exit(3);
}

template <class T>
T must(Result<T> result) {
    if (result) return std::move(*result);
    std::fprintf(stderr, "%s\n", result.error().message.c_str());
    std::_Exit(1);
}

void say(const std::string& line) {
    std::puts(line.c_str());
    std::fflush(stdout);
}

void announce_once(std::set<Nid>& known, const char* what, Nid peer) {
    if (known.insert(peer).second) say(what + (' ' + to_string(peer)));
}

/// All about a message follows from its id. Its bytes are a slice of a table that all nodes have.
struct Message {
    explicit Message(std::uint64_t id) {
        constexpr std::uint32_t edges[] = {0, 1, 8, 3976, 3977, 4096, 65537};
        std::minstd_rand random{static_cast<std::uint32_t>(id * 0x9e3779b97f4a7c15 >> 32)};
        const auto kind = random() % 128;
        length = kind == 0   ? max_payload
                 : kind == 1 ? random() % max_payload
                 : kind < 32 ? edges[random() % std::size(edges)]
                             : random() % (kind < 64 ? 20000 : 300);
        offset = random() % max_payload;
        skew = random() % max_skew;
        is_get = random() % 3 == 0;
        ack = random() % 2 == 0;
    }

    std::uint32_t length, offset, skew;
    bool is_get, ack;
};

/// What the shards of this node have in common.
struct Ledger {
    explicit Ledger(Node& node) : table{must(node.allocate(2 * max_payload))} {
        std::mt19937_64 random;
        for (std::size_t at = 0; at < table.size(); at += sizeof(std::uint64_t)) {
            const std::uint64_t word = random();
            std::memcpy(table.data() + at, &word, sizeof word);
        }
    }

    bool matches(const Message& message, const std::byte* data, std::size_t length) const {
        return length == message.length &&
               std::memcmp(data, table.data() + message.offset, length) == 0;
    }

    /// Remembers about the latest quarter of a million, in constant memory.
    bool is_new(std::uint64_t id) { return delivered[id % delivered.size()].exchange(id) != id; }

    Buffer table;
    std::vector<std::atomic<std::uint64_t>> delivered = decltype(delivered)(1 << 18);
    std::atomic<std::uint64_t> received{0}, bytes{0}, completed{0}, failed{0}, in_doubt{0};
    std::atomic<unsigned> hushed_shards{0};
};

/// Room for one message at a time, in ulnet's memory or in registered memory of our own.
struct Room {
    Room(Node& node, bool own_memory)
        : own(own_memory ? max_payload + max_skew : 0),
          region{must(own_memory ? node.register_memory(own)
                                 : node.allocate(max_payload + max_skew))} {
        std::memset(region.data(), poison, region.size());
    }

    std::vector<std::byte> own;
    Region region;
};

struct Target {
    Nid nid;
    bool steady;  ///< Once it has been reached, nothing sent to it may fail.
    unsigned to_send = 0;

    std::chrono::milliseconds timeout() const { return steady ? 60s : 2s; }
};

struct Slot {
    Target& target;
    Room room;
    std::uint64_t id = 0;
    bool busy = false;
    bool repeat = false;  ///< ulnet said that the target cannot have seen it.
    Tick overdue{};
};

struct Pace {
    std::chrono::milliseconds period;
    unsigned burst;
};

/// One shard's work. An event's `user` is the index of a slot or of an inbox.
class Worker {
public:
    Worker(Node& node, Ledger& ledger, Pace pace) : node_{node}, ledger_{ledger}, pace_{pace} {
        for (unsigned i = 0; i < inboxes_per_shard; ++i) inboxes_.emplace_back(node, i % 2 == 1);
    }

    void add_target(Target target) {
        Target& added = targets_.emplace_back(target);
        for (unsigned i = 0; i < slots_per_target; ++i) {
            slots_.push_back({added, Room{node_, i % 3 == 2}});
        }
    }

    void open(Shard& shard) {
        queue_ = shard.open().value();
        if (shard.set_lazy(put_portal, true) != Errc::ok) std::abort();
        for (unsigned index = 0; index < inboxes_.size(); ++index) open_inbox(index);
        attach({.portal = get_portal,
                .buffer = ledger_.table.bytes(),
                .access = Access::get,
                .manage_remote = true});
    }

    void run(Shard& shard) {
        const auto is_busy = [](const Slot& slot) { return slot.busy; };
        while (!shard.stopping() || std::any_of(slots_.begin(), slots_.end(), is_busy)) {
            const Tick before = shard.now();
            for (const Event& event : queue_.wait(keep_pace())) handle(event);
            awake_ += std::min<Tick>(shard.now() - before, 200ms);
            const bool may_send = !shard.stopping() && !hushing;
            for (Slot& slot : slots_) {
                if (slot.busy && awake_ > slot.overdue) broken("no final event", slot.target.nid);
                if (!slot.busy && slot.target.to_send > 0 && may_send) start(slot);
            }
            if (!may_send && !hushed_ && std::none_of(slots_.begin(), slots_.end(), is_busy)) {
                hushed_ = true;
                if (++ledger_.hushed_shards == node_.shard_count()) say("hushed");
            }
        }
        queue_.close();
    }

private:
    /// All nodes burst at the same moments, so that a signal can be aimed at one. Returns how
    /// long there is to sleep.
    Tick keep_pace() {
        const Tick now = Clock::now().time_since_epoch();
        if (now < next_burst_) return next_burst_ - now;
        next_burst_ = (now / pace_.period + 1) * pace_.period;
        for (Target& target : targets_) target.to_send = pace_.burst;
        return Tick::zero();
    }

    void attach(const Match& match) { queue_.attach(match).value().detach(); }

    void open_inbox(std::uint64_t index) {
        attach({.portal = put_portal,
                .buffer = inboxes_[index].region.bytes().subspan(index % max_skew, max_payload),
                .threshold = 1,
                .user = index});
    }

    static std::span<std::byte> bytes_of(const Slot& slot) {
        const Message message{slot.id};
        return slot.room.region.bytes().subspan(message.skew, message.length);
    }

    void start(Slot& slot) {
        const std::span<std::byte> used = bytes_of(slot);
        if (!used.empty() && (used[0] != std::byte{poison} ||
                              std::memcmp(used.data(), used.data() + 1, used.size() - 1) != 0)) {
            broken("a buffer changed after its final event", slot.target.nid);
        }
        if (!slot.repeat) slot.id = next_id_++;
        const Message message{slot.id};
        const auto timeout = static_cast<std::uint32_t>(slot.target.timeout().count());
        const auto user = static_cast<std::uint64_t>(&slot - slots_.data());
        Errc refusal{};
        if (message.is_get) {
            refusal = queue_.get({.target = slot.target.nid,
                                  .portal = get_portal,
                                  .exact = message.ack,
                                  .timeout_ms = timeout,
                                  .offset = message.offset,
                                  .sink = bytes_of(slot),
                                  .user = user});
        } else {
            std::memcpy(bytes_of(slot).data(), ledger_.table.data() + message.offset,
                        message.length);
            refusal = queue_.put({.target = slot.target.nid,
                                  .portal = put_portal,
                                  .ack = message.ack,
                                  .timeout_ms = timeout,
                                  .header_data = slot.id,
                                  .payload = bytes_of(slot),
                                  .user = user});
        }
        if (refusal != Errc::ok) broken("a good request was refused", slot.target.nid, refusal);
        --slot.target.to_send;
        slot.busy = true;
        slot.overdue = awake_ + slot.target.timeout() + grace;
    }

    void handle(const Event& event) {
        if (event.type == EventType::put) return receive(event);
        if (event.type != EventType::get) finish(slots_.at(event.user), event);
    }

    void receive(const Event& event) {
        std::byte* data = inboxes_.at(event.user).region.data() + event.user % max_skew;
        if (event.ok()) {
            if (!ledger_.matches(Message{event.header_data}, data, event.length)) {
                broken("a PUT has wrong bytes", event.peer);
            }
            if (!ledger_.is_new(event.header_data)) broken("a PUT came twice", event.peer);
            std::memset(data, poison, event.length);
            ++ledger_.received;
            ledger_.bytes += event.length;
            announce_once(heard_, "heard", event.peer);
        }
        if (!event.last) broken("an exhausted entry stayed linked", event.peer);
        open_inbox(event.user);
    }

    void finish(Slot& slot, const Event& event) {
        const Nid peer = slot.target.nid;
        if (!slot.busy || !event.last) broken("an operation had two events", peer, event.status);
        const Message message{slot.id};
        const std::span<std::byte> bytes = bytes_of(slot);
        if (event.ok()) {
            if (message.is_get && !ledger_.matches(message, bytes.data(), event.length)) {
                broken("a GET has wrong bytes", peer);
            }
            ++ledger_.completed;
            ledger_.bytes += message.is_get ? event.length : 0;
            announce_once(reached_, "reached", peer);
        } else {
            if (slot.target.steady && reached_.contains(peer)) {
                broken("traffic to a healthy peer failed", peer, event.status);
            }
            ++ledger_.failed;
            ledger_.in_doubt += event.maybe_delivered ? 1 : 0;
            slot.target.to_send = 0;
        }
        // A peer that still reads the buffer will see this, and one that writes will change it.
        std::memset(bytes.data(), poison, bytes.size());
        slot.repeat = !event.ok() && !event.maybe_delivered;
        slot.busy = false;
    }

    Node& node_;
    Ledger& ledger_;
    Pace pace_;
    std::deque<Target> targets_;
    std::vector<Slot> slots_;
    std::vector<Room> inboxes_;
    Queue queue_;
    std::set<Nid> heard_, reached_;
    std::uint64_t next_id_ = std::uint64_t{std::random_device{}()} << 32 | std::random_device{}();
    bool hushed_ = false;
    Tick next_burst_{};
    Tick awake_{};  ///< Time that passes while this process is stopped does not count.
};

Node* running_node = nullptr;

}  // namespace

int main(int argc, char** argv) {
    if (argc < 6) {
        std::fputs("usage: soak-peer SPEC SHARDS PERIOD_MS BURST SECONDS [[steady=]NID]...\n",
                   stderr);
        return 2;
    }
    const auto number = [argv](int at) { return static_cast<unsigned>(std::stoul(argv[at])); };
    const Limits limits{.operations = 512, .entries = 64, .lazy_blocks = 128};
    Node node = must(Node::start(Settings{.limits = limits}, {.shards = number(2)}));
    Ledger ledger{node};
    std::deque<Worker> workers;
    for (unsigned shard = 0; shard < node.shard_count(); ++shard) {
        workers.emplace_back(node, ledger, Pace{std::chrono::milliseconds{number(3)}, number(4)});
    }
    // Half of the targets are sent to by a shard that does not own them.
    for (int at = 6; at < argc; ++at) {
        std::string_view word = argv[at];
        const bool steady = word.starts_with("steady=");
        if (steady) word.remove_prefix(word.find('=') + 1);
        const Nid target = must(parse_nid(word));
        must(node.place(target, at / 2 % workers.size()));
        workers[at % workers.size()].add_target({target, steady});
    }
    node.run([&](Shard& shard) { workers[shard.index()].open(shard); });
    // Only now, or a request that came before the entries would be dropped.
    must(node.add_interface(must(parse_interface(argv[1]))));

    running_node = &node;
    for (const int stop : {SIGTERM, SIGALRM}) {
        std::signal(stop, [](int) { running_node->request_stop(); });
    }
    std::signal(SIGUSR1, [](int) { hushing = true; });
    alarm(number(5));
    say("ready");
    node.run([&](Shard& shard) { workers[shard.index()].run(shard); });
    for (const int stop : {SIGTERM, SIGALRM}) std::signal(stop, SIG_IGN);

    std::printf(R"({"received": %lu, "bytes": %lu, "completed": %lu, "failed": %lu, )"
                R"("in_doubt": %lu, "forwarded": %lu})"
                "\n",
                ledger.received.load(), ledger.bytes.load(), ledger.completed.load(),
                ledger.failed.load(), ledger.in_doubt.load(), node.counters().forwarded);
}
