#include "sim/world/world.hpp"

#include <algorithm>
#include <cstdlib>

#include <rte_log.h>

namespace ulnet::sim {
namespace {

constexpr unsigned kernel_race_limit = 20;

std::chrono::nanoseconds real_time() { return std::chrono::steady_clock::now().time_since_epoch(); }

bool outranks(Nid a, Nid b, KernelRule rule) {
    const auto hashed = [](Nid nid) { return nid.net().value ^ __builtin_bswap32(nid.address()); };
    return rule == KernelRule::before_2_16 ? a > b : hashed(a) > hashed(b);
}

}  // namespace

World::World(std::uint64_t seed)
    : Fabric{seed},
      verbose{std::getenv("ULNET_SIM_VERBOSE") != nullptr},
      outer_log_stream_{rte_log_get_stream()} {
    const auto write = [](void* world, const char* text, std::size_t size) -> ssize_t {
        static_cast<World*>(world)->add_to_log({text, size});
        return static_cast<ssize_t>(size);
    };
    log_stream_ = fopencookie(this, "w", {.write = write});
    rte_openlog_stream(log_stream_);
}

World::~World() {
    nodes_.clear();
    peers_.clear();
    rte_openlog_stream(outer_log_stream_);
    std::fclose(log_stream_);
}

void World::add_to_log(std::string_view line) {
    if (line.find("trace: ") == std::string_view::npos) log.emplace_back(line);
    if (!verbose) return;
    std::fprintf(stderr, "%.6f %s/%d %.*s", std::chrono::duration<double>{now()}.count(),
                 running_ != nullptr ? NidText{running_->nid()}.c_str() : "test", thread,
                 static_cast<int>(line.size()), line.data());
}

std::size_t World::logged(std::string_view text) const {
    return std::ranges::count_if(
        log, [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

Nid World::next_nid(unsigned rail) const {
    const auto number = static_cast<std::uint32_t>(nodes_.size() + peers_.size() + 1);
    return Nid::of(Net::of(NetType::o2ib), 10U << 24 | rail << 16 | number);
}

SimNode& World::add_node(NodeSpec spec) {
    if (spec.nids.empty()) {
        for (unsigned rail = 0; rail < spec.rails; ++rail) spec.nids.push_back(next_nid(rail));
    }
    SimNode& node = nodes_.emplace_back(*this, spec);
    node.start();
    if (!node.running()) throw std::runtime_error{failure()};
    return node;
}

RawPeer& World::add_peer(Nid nid, const Hardware& hardware) {
    return peers_.emplace_back(*this, nid == any_nid ? next_nid(0) : nid, hardware);
}

void World::race_as_kernel(SimNode& node, KernelRule rule) {
    for (const Nid local : node.nids()) {
        Port& here = port(local);
        here.screen = [&here, local, rule,
                       depth = node.settings.interfaces[0].tunables.peer_credits,
                       refusals = std::map<Nid, unsigned>{}](
                          std::span<const std::byte> bytes) mutable -> std::optional<Bytes> {
            const wire::Message request = wire::decode(bytes).value();
            if (request.parameters.depth > depth) return std::nullopt;
            const Nid remote = request.source;
            const bool dialling = std::ranges::any_of(here.endpoints(), [&](const Endpoint* each) {
                return each->remote.address == remote.address() && each->dialling();
            });
            const KernelRule other =
                rule == KernelRule::before_2_16 ? KernelRule::from_2_16 : KernelRule::before_2_16;
            if (!dialling || !outranks(local, remote, rule) || outranks(local, remote, other) ||
                refusals[remote] == kernel_race_limit) {
                refusals.erase(remote);
                return std::nullopt;
            }
            ++refusals[remote];
            Bytes refusal(wire::reject_size);
            wire::encode(wire::Reject{.reason = wire::RejectReason::race}, refusal.data());
            return refusal;
        };
    }
}

void World::run_for(Tick duration) {
    run_until([] { return false; }, duration);
}

bool World::run_until(const std::function<bool()>& done, Tick limit) {
    // The test may have used a queue or an entry that it had kept.
    for (SimNode& node : nodes_) node.wake();
    const Tick until = now() + limit;
    while (!done()) {
        if (!failure().empty() || !clock.step(until)) return false;
    }
    return true;
}

World::Running::Running(World& world, SimNode& node, int thread) : world_{world} {
    world.running_ = &node;
    world.thread = thread;
    if (world.time_in_nodes) *world.time_in_nodes -= real_time();
}

World::Running::~Running() {
    if (world_.time_in_nodes) *world_.time_in_nodes += real_time();
    world_.running_ = nullptr;
    world_.thread = test_thread;
}

}  // namespace ulnet::sim
