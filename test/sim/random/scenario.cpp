#include "sim/random/scenario.hpp"

#include <algorithm>

#include "sim/random/mischief.hpp"

namespace ulnet::sim {
namespace {

constexpr unsigned lnd_timeout_seconds = 6;
/// Longer than any message's deadline.
constexpr Tick patience = 30s;
/// Each try can find out only one connection that its other end has given up.
constexpr unsigned recovery_tries = 12;
constexpr InterfaceId first_interface{0};

class Scenario {
public:
    Scenario(std::uint64_t seed, unsigned nodes) : world_{seed} {
        const bool lends = random_.percent(25);
        if (nodes == 0) nodes = random_.pick({2, 2, 2, 3, 3, 4, 6});
        world_.max_pass_time = random_.pick<Tick>({1us, 3us, 20us});
        world_.default_way.jitter = random_.pick<Tick>({1us, 5us, 50us});
        world_.audits = nodes <= 100;
        for (unsigned index = 0; index < nodes; ++index) add_node(index, nodes, lends);
        traffic_.emplace(world_);
        mischief_.emplace(world_, *traffic_);
    }

    Verdict run() {
        for (const auto phase : {&Scenario::race, &Scenario::storm, &Scenario::recover,
                                 &Scenario::check_connections, &Scenario::finish}) {
            if (world_.failure().empty()) (this->*phase)();
        }
        return {world_.failure(), world_.digest(), world_.clock.steps(), traffic_->count()};
    }

private:
    void add_node(unsigned index, unsigned nodes, bool lends);
    std::pair<SimNode&, SimNode&> any_pair();
    bool run_until(const std::function<bool()>& done, Tick limit);
    void run_for(Tick duration) {
        run_until([] { return false; }, duration);
    }
    void await_traffic();
    bool delivers(SimNode& from, SimNode& to, const Traffic::Plan& plan);
    void require(bool holds, const SimNode& from, const SimNode& to, const char* otherwise);

    void race();
    void storm();
    void recover();
    void check_connections();
    void check_memory_of_depth(SimNode& from, SimNode& to);
    void check_replacement(SimNode& from, SimNode& to);
    void check_rotation(SimNode& from, SimNode& to);
    void finish();

    World world_;
    Random& random_ = world_.random;
    std::optional<Traffic> traffic_;
    std::optional<Mischief> mischief_;
};

void Scenario::add_node(unsigned index, unsigned nodes, bool lends) {
    NodeSpec spec{.shards = random_.pick({1U, 1U, 2U, 3U})};
    // Kernels differ in whether the last octet counts least or most, so it is left to chance.
    for (unsigned rail = random_.pick({1, 1, 1, 2, 2, 3}); rail > 0; --rail) {
        const std::uint32_t address = 10U << 24 | (index * 4 + rail) << 8 | (1 + random_.below(9));
        spec.nids.push_back(Nid::of(Net::of(NetType::o2ib), address));
    }
    const unsigned depth = random_.pick({8, 8, 9, 16, 32});
    spec.tunables = {.peer_credits = depth,
                     .peer_credits_hiw = random_.pick({0U, 0U, depth - 1}),
                     .concurrent_sends = random_.pick({0U, 0U, depth / 2, depth * 2}),
                     .conns_per_peer = random_.pick({1U, 1U, 2U, 4U}),
                     .timeout = lnd_timeout_seconds,
                     .keepalive = random_.pick({0U, 3U, 100U}),
                     .max_retransmits = random_.pick({0U, 1U, 3U, 20U}),
                     .extensions = random_.percent(65)};
    spec.global = {.discovery = random_.percent(85), .transaction_timeout = 10};
    spec.limits.operations = random_.pick({8, 40, 256, 256});
    spec.limits.entries = 1024;
    spec.limits.peers = std::max(64U, 10 * nodes);
    spec.limits.heap_bytes = 1280 << 10;
    const unsigned windows = random_.pick({1U, 3U, unlimited});
    spec.hardware = {
        .traits = {.lends = lends, .lend_from = random_.pick({8U, 1024U}), .max_grants = windows},
        .send_slots = random_.pick({2U, 7U, unlimited, unlimited}),
        .max_depth = random_.pick({8U, 20U, unlimited, unlimited}),
        .slow_grants = random_.percent(30),
        .slow_revocations = random_.percent(50),
        .drain_time = random_.pick<Tick>({1us, 100us, 5ms}),
        .retry_limit = 2s};
    // Where a frame completes only when the peer says so, shm gives each lane its own room.
    if (lends) spec.hardware.send_slots = unlimited;
    SimNode& node = world_.add_node(spec);
    if (!spec.tunables.extensions) {
        world_.race_as_kernel(node, random_.pick({KernelRule::before_2_16, KernelRule::from_2_16}));
    }
    for (const Nid nid : spec.nids) {
        Port& port = world_.port(nid);
        if (!lends) port.limit(Resource::frames, random_.pick({1U, 4U, unlimited, unlimited}));
        port.limit(Resource::windows, windows);
        port.limit(Resource::loans, random_.pick({1U, 5U, unlimited}));
    }
}

/// The first node is in many of them, as a server would be.
std::pair<SimNode&, SimNode&> Scenario::any_pair() {
    std::deque<SimNode>& nodes = world_.nodes();
    std::size_t one = random_.percent(30) ? 0 : random_.below(nodes.size());
    std::size_t other = (one + 1 + random_.below(nodes.size() - 1)) % nodes.size();
    if (random_.percent(50)) std::swap(one, other);
    return {nodes[one], nodes[other]};
}

/// Unlike the world's own, this wakes nobody.
bool Scenario::run_until(const std::function<bool()>& done, Tick limit) {
    const Tick until = world_.now() + limit;
    while (!done()) {
        if (!world_.failure().empty() || !world_.clock.step(until)) return false;
    }
    return true;
}

void Scenario::await_traffic() {
    if (!run_until([&] { return traffic_->all_ended(); }, patience)) traffic_->report_unended();
}

bool Scenario::delivers(SimNode& from, SimNode& to, const Traffic::Plan& plan) {
    const Traffic::Message* message = traffic_->send(from, to, to.nid(), plan);
    await_traffic();
    return message != nullptr && message->ended && message->event.ok();
}

void Scenario::require(bool holds, const SimNode& from, const SimNode& to, const char* otherwise) {
    if (holds) return;
    world_.fail("%s to %s: %s", NidText{from.nid()}.c_str(), NidText{to.nid()}.c_str(), otherwise);
}

/// Two nodes that have never met send at once. The requests of one may all be lost.
void Scenario::race() {
    if (random_.percent(30)) return;
    auto [a, b] = any_pair();
    Way& way = world_.way(a.nid(), b.nid());
    way.loses_requests = a.nids().size() == 1 && b.nids().size() == 1 && random_.percent(30);
    traffic_->send(a, b, b.nid(), {});
    run_for(random_.between({}, 10us));
    traffic_->send(b, a, a.nid(), {});
    if (!way.loses_requests) return;
    await_traffic();
    way.loses_requests = false;
}

void Scenario::storm() {
    const unsigned damage_rate = random_.pick({0, 0, 10, 25, 40});
    const Tick longest_pause = random_.pick<Tick>({100us, 20ms, 1s});
    const std::size_t nodes = world_.nodes().size();
    for (std::size_t left = 10 + random_.below(30) + 3 * nodes;
         left > 0 && world_.failure().empty(); --left) {
        auto [a, b] = any_pair();
        if (!a.running()) continue;
        if (random_.percent(damage_rate)) {
            mischief_->damage(a, b);
        } else if (random_.percent(15)) {
            mischief_->delay(a, b);
        } else {
            traffic_->send_burst(a, b);
            if (b.running() && random_.percent(30)) traffic_->send_burst(b, a);
        }
        const Tick pause = random_.pick<Tick>({1us, 10us, 50us, longest_pause});
        run_for(random_.between({}, nodes > 10 ? pause * 10 / static_cast<int>(nodes) : pause));
    }
    run_until([&] { return world_.now() > mischief_->over_at(); }, 2 * patience);
    require(world_.now() >= mischief_->over_at(), world_.nodes()[0], world_.nodes()[0],
            "a fault does not end");
    await_traffic();
    if (!world_.failure().empty()) return;
    // Entries for what waits there may have gone with a restart.
    run_for(200ms);
    for (SimNode& node : world_.nodes()) traffic_->clear_lazy_portal(node);
}

/// With the faults over, nodes reach each other again through every interface, unaided.
void Scenario::recover() {
    for (unsigned pairs = 0; pairs < 2; ++pairs) {
        auto [from, to] = any_pair();
        for (unsigned rail = 0; rail < from.nids().size(); ++rail) {
            const Traffic::Plan plan{.length = random_.pick({8U, 5000U}),
                                     .via = static_cast<InterfaceId>(rail)};
            unsigned tries = 0;
            for (; tries < recovery_tries && !delivers(from, to, plan); ++tries) run_for(500ms);
            require(tries < recovery_tries, from, to, "an interface has not recovered");
        }
    }
}

void Scenario::check_connections() {
    if (!traffic_->flawless) {
        // Silence never closes a connection, so one whose other end has gone would spoil the rest.
        for (SimNode& node : world_.nodes()) {
            for (const Nid nid : node.nids()) {
                for (Endpoint* end : world_.port(nid).endpoints()) {
                    if (!end->usable() || !end->peer()->usable()) end->sever();
                }
            }
        }
        run_for(5500ms);  // Attempts whose requests were lost time out.
    }
    auto [from, to] = any_pair();
    require(delivers(from, to, {.via = first_interface}), from, to,
            "a message failed after recovery");
    run_for(10ms);
    traffic_->check_deliveries();
    traffic_->flawless = false;
    check_memory_of_depth(from, to);
    check_replacement(from, to);
    check_rotation(from, to);
}

void Scenario::check_memory_of_depth(SimNode& from, SimNode& to) {
    std::ignore = from.management().disconnect(to.nid());
    run_for(20ms);
    Port& port = world_.port(to.nid());
    const auto usual = port.screen;
    port.screen = [&](std::span<const std::byte> bytes) {
        const wire::Message request = wire::decode(bytes).value();
        require(request.source != from.nid() ||
                    request.parameters.depth <= to.settings.interfaces[0].tunables.peer_credits,
                from, to, "the depth that was agreed has been forgotten");
        return usual ? usual(bytes) : std::nullopt;
    };
    require(delivers(from, to, {.via = first_interface}), from, to,
            "a message failed after a disconnect");
    port.screen = usual;
}

void Scenario::check_replacement(SimNode& from, SimNode& to) {
    const auto connections = [&] { return world_.connections(from.nid(), to.nid()); };
    const unsigned wanted = from.settings.interfaces[0].tunables.conns_per_peer;
    const auto complete = [&] { return connections().size() >= wanted; };
    // A node that has only accepted opens none of its own.
    if (wanted == 1 || std::ranges::none_of(connections(), &Endpoint::dialled)) return;
    // An attempt whose request was lost in the opening race has yet to time out.
    require(run_until(complete, 8s), from, to, "there are too few connections");
    run_for(1ms);
    const std::vector<Endpoint*> before = connections();
    if (!before.empty()) before[random_.below(before.size())]->sever();
    require(run_until(complete, 3s), from, to, "a lost connection was not replaced");
}

void Scenario::check_rotation(SimNode& from, SimNode& to) {
    run_for(20ms);
    std::map<const Endpoint*, std::uint64_t> frames;
    for (Endpoint* end : world_.connections(from.nid(), to.nid())) frames[end] = end->frames_sent;
    // Twice round, as the node's own pings and answers take turns too.
    for (std::size_t left = 2 * frames.size(); left > 0; --left) {
        require(delivers(from, to, {.kind = Traffic::Kind::put, .via = first_interface}), from, to,
                "a message failed after a connection was replaced");
    }
    for (const auto& [end, before] : frames) {
        require(!end->usable() || end->frames_sent > before, from, to, "a connection gets no turn");
    }
}

void Scenario::finish() {
    run_for(10ms);
    traffic_->check_deliveries();
    if (world_.logged("which sent") != 0) world_.fail("a node took its peer's frame for malformed");
    for (SimNode& node : world_.nodes()) {
        const auto at_rest = [&] {
            const SimNode::Holdings held = node.holdings();
            return held.frames + held.windows + held.loans == 0;
        };
        require(run_until(at_rest, patience), node, node,
                "the device's resources have not come back");
    }
    for (SimNode& node : world_.nodes()) node.stop();
}

}  // namespace

Verdict run_scenario(std::uint64_t seed, unsigned nodes) { return Scenario{seed, nodes}.run(); }

}  // namespace ulnet::sim
