#include "sim/world/device.hpp"

namespace ulnet::sim {
namespace {

using EventKind = driver::DeviceEvent::Kind;

class SimChannel final : public driver::Channel {
public:
    explicit SimChannel(Endpoint& endpoint) : endpoint_{endpoint} { endpoint.channel = this; }
    ~SimChannel() override { endpoint_.destroy(); }

    Result<driver::Lane*> create(unsigned shard, unsigned depth) override {
        return endpoint_.create(shard, depth);
    }
    void connect(std::span<const std::byte> data) override { endpoint_.connect(data); }
    void accept(std::span<const std::byte> data) override { endpoint_.accept(data); }
    void reject(std::span<const std::byte> data) override { endpoint_.reject(data); }
    void data_arrived() override { endpoint_.data_arrived(); }
    void disconnect() override { endpoint_.disconnect(); }

private:
    Endpoint& endpoint_;
};

}  // namespace

bool SimQueue::on_own_thread() const {
    const int thread = device_.port.fabric.thread;
    return thread == Fabric::test_thread || thread == static_cast<int>(shard_);
}

void SimQueue::adopt(driver::Lane& lane, void* owner) noexcept {
    static_cast<Endpoint&>(lane).adopt(*this, owner);
}

void SimQueue::drain(driver::Lane& lane) noexcept { static_cast<Endpoint&>(lane).drain(); }

void SimQueue::flush() noexcept {
    while (Endpoint* lane = take_first(staged)) lane->flush();
}

std::size_t SimQueue::poll(std::span<driver::Completion> out) noexcept {
    if (!on_own_thread()) device_.port.fabric.fail("a queue was polled off its shard");
    std::size_t count = 0;
    for (; count < out.size() && !entries_.empty(); entries_.pop_front()) {
        const Entry& entry = entries_.front();
        if (entry.lane != nullptr) entry.lane->completion_taken(entry.completion, entry.slots);
        out[count++] = entry.completion;
    }
    return count;
}

bool SimQueue::arm() noexcept {
    if (!staged.empty()) device_.port.fabric.fail("a shard would sleep with work not flushed");
    armed_ = true;
    return entries_.empty();
}

bool SimQueue::take(Resource resource) {
    if (in_use(resource) >= device_.port.limit(resource)) return false;
    ++in_use_[static_cast<unsigned>(resource)];
    return true;
}

void SimQueue::give_back(Resource resource, unsigned count) {
    in_use_[static_cast<unsigned>(resource)] -= count;
}

void SimQueue::complete(Endpoint& lane, driver::Completion completion, unsigned slots) {
    completion.owner = lane.owner();
    add({&lane, completion, slots});
}

void SimQueue::wake() { add({nullptr, {.kind = driver::Completion::Kind::woken}, 0}); }

void SimQueue::add(const Entry& entry) {
    entries_.push_back(entry);
    if (armed_) device_.sleeper.completion_ready(shard_);
}

SimDevice::SimDevice(Port& port, unsigned shards, Sleeper& sleeper, int fd, bool scripted)
    : port{port}, sleeper{sleeper}, scripted{scripted}, fd_{fd} {
    for (unsigned shard = 0; shard < shards; ++shard) {
        queues_.push_back(std::make_unique<SimQueue>(*this, shard));
    }
    port.device = this;
    if (!port.link_up()) raise({.kind = EventKind::link_down});
}

SimDevice::~SimDevice() {
    for_each_removable(endpoints, [&](Endpoint& endpoint) {
        // Management need not have heard of a request.
        if (endpoint.channel != nullptr)
            port.fabric.fail("a device was closed before its channels");
        endpoint.destroy();
    });
    if (!dead_ && !registrations_.empty()) {
        port.fabric.fail("a device was closed before its registrations");
    }
    port.device = nullptr;
    sleeper.device_closed(*this);
}

void SimDevice::describe(InterfaceStatus& status) const {
    status.driver = status.device = "sim";
    status.numa_node = port.hardware.traits.numa_node;
}

Result<driver::MemoryKey> SimDevice::register_memory(std::span<std::byte> bytes) {
    if (port.hardware.refuses_memory) {
        return fail(Errc::memory_lock_limit, "the simulated device registers no more memory");
    }
    registrations_[next_key_] = bytes;
    return driver::MemoryKey{this, next_key_++};
}

void SimDevice::deregister_memory(driver::MemoryKey key) {
    if (key.object != this || registrations_.erase(key.local) == 0) {
        port.fabric.fail("a key was deregistered that the device does not have");
    }
}

bool SimDevice::holds(const driver::Memory& memory) const {
    if (scripted) return true;
    const auto found = registrations_.find(memory.key.local);
    if (memory.key.object != this || found == registrations_.end()) return false;
    const std::span<std::byte> bytes = found->second;
    return std::less_equal{}(bytes.data(), memory.data) &&
           std::less_equal{}(memory.data + memory.length, bytes.data() + bytes.size());
}

Result<std::unique_ptr<driver::Channel>> SimDevice::resolve(std::uint32_t address) {
    if (!listens()) return fail(Errc::no_device, "the simulated device has gone");
    Endpoint& endpoint = port.fabric.make_endpoint(*this, address, true);
    endpoint.resolve();
    return std::make_unique<SimChannel>(endpoint);
}

void SimDevice::raise(driver::DeviceEvent event, Endpoint* about) {
    events_.push_back({std::move(event), about});
    sleeper.event_ready(*this);
}

bool SimDevice::next_event(driver::DeviceEvent& event) {
    while (!events_.empty()) {
        event = std::move(events_.front().event);
        Endpoint* about = events_.front().about;
        events_.pop_front();
        if (about == nullptr) return true;
        if (event.kind == EventKind::request) {
            event.incoming = std::make_unique<SimChannel>(*about);
            return true;
        }
        event.channel = about->channel;
        if (event.channel == nullptr) continue;
        about->event_taken(event.kind);
        return true;
    }
    return false;
}

void SimDevice::wake_queues() {
    for (const auto& queue : queues_) queue->wake();
}

void SimDevice::remove() {
    removed_ = true;
    for (Endpoint& endpoint : endpoints) endpoint.fail(Errc::device_failure);
    raise({.kind = EventKind::removed});
}

void SimDevice::die(bool quietly) {
    dead_ = true;
    for (Endpoint& endpoint : endpoints) endpoint.die(quietly);
}

}  // namespace ulnet::sim
