#include "sim/world/node.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/survey.hpp"
#include "sim/world/audit.hpp"
#include "sim/world/world.hpp"

namespace ulnet::sim {
namespace {

using runtime::Management;

constexpr std::size_t cache_line = 64;
constexpr Tick stop_limit = 30s;
/// Far more than the retries for a shared resource can account for.
constexpr unsigned max_idle_spins = 5000;

std::size_t whole_lines(std::size_t bytes) { return (bytes + cache_line - 1) & ~(cache_line - 1); }

class Objects final : public ObjectSource {
public:
    Objects(std::size_t size, unsigned count) : size_{whole_lines(size)}, count_{count} {}
    ~Objects() override {
        for (void* object : taken_) std::free(object);
    }
    void* take() noexcept override {
        if (taken_.size() == count_) return nullptr;
        return taken_.emplace_back(std::aligned_alloc(cache_line, size_));
    }

private:
    std::size_t size_;
    unsigned count_;
    std::vector<void*> taken_;
};

struct WatchedSurvey final : runtime::ShardTask {
    explicit WatchedSurvey(std::size_t rows) : survey{rows} {}
    bool run(runtime::ShardCore& shard) noexcept override { return done = survey.run(shard); }
    runtime::Survey survey;
    bool done = false;
};

}  // namespace

SimNode::SimNode(World& world, const NodeSpec& spec)
    : settings{.routes = spec.routes,
               .peers = spec.peers,
               .global = spec.global,
               .limits = spec.limits},
      world_{world},
      nids_{spec.nids},
      shard_count_{spec.shards},
      heap_{std::make_unique_for_overwrite<std::byte[]>(spec.limits.heap_bytes)},
      heap_used_{Management::control_bytes * spec.shards},
      manager_{world.clock, [this] { run_management(); }} {
    for (const Nid nid : nids_) {
        settings.interfaces.push_back(
            {.net = nid.net(), .address = nid.address(), .tunables = spec.tunables});
        world.port(nid).hardware = spec.hardware;
    }
    for (unsigned index = 0; index < shard_count_; ++index) {
        shards_.emplace_back(world.clock, [this, index] { run_shard(index); });
    }
}

SimNode::~SimNode() { kill(true); }

void SimNode::start() {
    const std::span heap{heap_.get(), settings.limits.heap_bytes};
    const std::size_t control = Management::control_bytes * shard_count_;
    auto made = Management::create(settings, shard_count_, *this, heap, heap.first(control));
    if (!made) return world_.fail("a node did not start: %s", made.error().message.c_str());
    management_ = std::move(*made);
    register_region(heap.subspan(control));
    for (Bytes& bytes : outside_) register_region(bytes);
    for (unsigned index = 0; index < shard_count_; ++index) {
        queues_.push_back(management_->shard(index).open().value());
    }
    std::ignore = management_->trace(any_nid, world_.verbose);
    wake();
}

void SimNode::register_region(std::span<std::byte> bytes) {
    const auto region = management().register_memory(bytes);
    if (!region) world_.fail("memory was not registered: %s", region.error().message.c_str());
}

Tick SimNode::stop() {
    if (!running()) return {};
    const Tick began = world_.now();
    for (unsigned index = 0; index < shard_count_; ++index) queue(index).close();
    queues_.clear();
    management().begin_stop();
    while (!management_->stopped() && world_.clock.step(began + stop_limit)) {
    }
    if (!management_->stopped()) {
        world_.fail("%s did not stop", NidText{nid()}.c_str());
        kill();
        return stop_limit;
    }
    const Tick took = world_.now() - began;
    if (!devices_.empty()) world_.fail("%s has stopped with a device open", NidText{nid()}.c_str());
    expect_empty_pools();
    tear_down();
    return took;
}

void SimNode::expect_empty_pools() {
    // What a node knows of its peers outlives their traffic, and shards keep a queue for each
    // other.
    const std::set<std::string_view> lasting{"peers", "paths", "queues"};
    for (const ShardStatus& shard : status().shards) {
        for (const PoolStatus& pool : shard.pools) {
            if (pool.in_use == 0 || lasting.contains(pool.name)) continue;
            world_.fail("%s has stopped with %u %s in use", NidText{nid()}.c_str(), pool.in_use,
                        pool.name);
        }
    }
}

void SimNode::kill(bool quietly) {
    for (SimDevice* device : devices_) device->die(quietly);
    tear_down();
}

void SimNode::tear_down() {
    dying_ = true;
    queues_.clear();
    management_.reset();
    dying_ = false;
    watched_.clear();
    manager_.alarm.cancel();
    manager_.stalled_until = {};
    for (Thread& thread : shards_) {
        thread.alarm.cancel();
        thread.armed = false;
        thread.stalled_until = {};
    }
}

void SimNode::stall_shard(unsigned shard, Tick duration) {
    shards_.at(shard).stalled_until = world_.now() + duration;
}

void SimNode::stall_management(Tick duration) { manager_.stalled_until = world_.now() + duration; }

Management& SimNode::management() {
    rouse(manager_);
    return *management_;
}

runtime::ShardCore& SimNode::shard(unsigned index) {
    Thread& thread = shards_.at(index);
    if (std::exchange(thread.armed, false)) management_->shard(index).disarm();
    rouse(thread);
    return management_->shard(index);
}

Queue& SimNode::queue(unsigned index) {
    shard(index);
    return queues_.at(index);
}

void SimNode::serve(const Match& match) {
    for (unsigned index = 0; index < shard_count_; ++index) {
        auto entry = queue(index).attach(match);
        if (!entry) return world_.fail("an entry was refused: %s", name(entry.error()));
        entry->detach();
    }
}

std::span<std::byte> SimNode::allocate(std::size_t bytes) {
    if (whole_lines(bytes) > settings.limits.heap_bytes - heap_used_) {
        throw std::length_error{"the simulated heap is full: raise Limits::heap_bytes"};
    }
    const std::span taken{heap_.get() + heap_used_, bytes};
    heap_used_ += whole_lines(bytes);
    std::memset(taken.data(), 0, bytes);
    return taken;
}

std::span<std::byte> SimNode::allocate_outside(std::size_t bytes) {
    const std::span<std::byte> taken = outside_.emplace_back(bytes);
    if (running()) register_region(taken);
    return taken;
}

Status SimNode::status() {
    Status status;
    for (unsigned index = 0; index < shard_count_; ++index) {
        WatchedSurvey task{management_->survey_rows()};
        management().post(index, task);
        const auto answered = [&] { return task.done; };
        // Even in a world that has failed, the shard must be done with the task.
        while (!answered()) world_.clock.step(Tick::max());
        task.survey.append_to(status);
    }
    management_->describe(status);
    return status;
}

Counters SimNode::counters() {
    Counters total;
    for (unsigned index = 0; index < shard_count_; ++index) {
        Counters one = management_->shard(index).counters();
        for_each_counter([](const char*, auto& sum, auto& part) { sum += part; }, total, one);
    }
    return total;
}

bool SimNode::exposes(std::span<const std::byte> bytes) const {
    return std::ranges::any_of(devices_, [&](const SimDevice* device) {
        return std::ranges::any_of(device->endpoints,
                                   [&](const Endpoint& each) { return each.exposes(bytes); });
    });
}

SimNode::Holdings SimNode::holdings() const {
    Holdings held;
    for (SimDevice* device : devices_) {
        held.channels += device->endpoints.size();
        held.lanes += device->lanes;
        held.registrations += device->registrations();
        for (unsigned index = 0; index < shard_count_; ++index) {
            held.frames += device->queue(index).in_use(Resource::frames);
            held.windows += device->queue(index).in_use(Resource::windows);
            held.loans += device->queue(index).in_use(Resource::loans);
        }
    }
    return held;
}

void SimNode::wake() {
    if (!running()) return;
    rouse(manager_);
    for (Thread& thread : shards_) rouse(thread);
}

void SimNode::rouse(Thread& thread) {
    thread.alarm.set_by(std::max(world_.now() + world_.pass_time(), thread.stalled_until));
}

void SimNode::run_management() {
    if (!running()) return;
    if (world_.now() < manager_.stalled_until) return rouse(manager_);
    const World::Running running{world_, *this, Fabric::management_thread};
    if (management_->step(world_.now())) return rouse(manager_);
    manager_.alarm.set_by(std::max(management_->next_deadline(), world_.now() + 1us));
    for (SimDevice* device : devices_) event_ready(*device);
}

void SimNode::run_shard(unsigned index) {
    Thread& thread = shards_[index];
    if (!running() || thread.resting) return;
    if (world_.now() < thread.stalled_until) return rouse(thread);
    const World::Running running{world_, *this, static_cast<int>(index)};
    runtime::ShardCore& core = management_->shard(index);
    if (std::exchange(thread.armed, false)) core.disarm();
    bool busy = core.step(world_.now());
    busy |= read_events(index);
    if (busy && world_.audits) {
        for (SimDevice* device : devices_) {
            for (const Endpoint& lane : device->queue(index).lanes) audit_credits(lane);
        }
    }
    thread.armed = !busy && core.arm();
    thread.idle_spins = busy || thread.armed ? 0 : thread.idle_spins + 1;
    if (thread.armed)
        return thread.alarm.set_by(std::max(core.next_deadline(), world_.now() + 1us));
    if (!busy) core.disarm();
    if (thread.idle_spins == max_idle_spins) {
        world_.fail("%s: a shard with no work cannot sleep", NidText{nid()}.c_str());
    }
    rouse(thread);
}

bool SimNode::read_events(unsigned shard) {
    if (!reads_events || queues_.empty()) return false;
    const std::span<const Event> fresh = queues_[shard].events();
    for (const Event& event : fresh) {
        if (on_event) {
            on_event(shard, event);
        } else {
            events.push_back(event);
        }
    }
    return !fresh.empty();
}

Tick SimNode::read_clock() noexcept { return world_.now(); }

std::uint64_t SimNode::new_incarnation() { return world_.new_incarnation(); }

Result<std::unique_ptr<ObjectSource>> SimNode::make_pool(unsigned, const char*, std::size_t size,
                                                         unsigned count) {
    return std::make_unique<Objects>(size, count);
}

/// Shard n is on NUMA node n.
unsigned SimNode::numa_distance(unsigned shard, int device_node) {
    return device_node < 0 || device_node == static_cast<int>(shard) ? 10 : 20;
}

Result<std::unique_ptr<driver::Device>> SimNode::open_device(const InterfaceSettings& interface) {
    if (!interface.address) return fail(Errc::no_device, "a simulated interface needs an address");
    Port& port = world_.port(*interface.address);
    if (!port.present()) return fail(Errc::no_device, "the simulated device has gone");
    if (port.device != nullptr) return fail(Errc::address_in_use, "the simulated address is taken");
    SimDevice::Sleeper& sleeper = *this;
    auto device = std::make_unique<SimDevice>(port, shard_count_, sleeper, next_fd_++);
    devices_.push_back(device.get());
    return device;
}

void SimNode::watch(int fd) {
    watched_.insert(fd);
    rouse(manager_);
}

void SimNode::event_ready(SimDevice& device) {
    if (device.has_events() && watched_.contains(device.event_fd())) rouse(manager_);
}

/// The test has called something that blocks, so the rest of the world runs meanwhile.
bool SimNode::rest(runtime::ShardCore& shard, Tick limit) noexcept {
    if (dying_ || world_.thread != Fabric::test_thread || !world_.failure().empty()) return false;
    Thread& thread = shards_[shard.index()];
    thread.resting = true;
    const Tick until =
        world_.now() + std::max<Tick>(1us, std::min({shard.quiet_for() / 4, limit, Tick{100ms}}));
    while (world_.clock.step(until)) {
    }
    thread.resting = false;
    rouse(thread);
    return true;
}

}  // namespace ulnet::sim
