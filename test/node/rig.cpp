#include "node/rig.hpp"

#include <unistd.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <thread>

namespace ulnet::node_test {

InterfaceSettings interface_for(Nid nid) {
    return must(parse_interface(to_string(nid) + ",domain=node" + std::to_string(getpid())));
}

Settings settings_for(std::uint32_t address) {
    return {.interfaces = {interface_for(shm_nid(address))},
            .limits = {.operations = 1024, .entries = 256, .lazy_blocks = 64, .peers = 256}};
}

Node start_node(std::uint32_t address, const Launch& launch) {
    return must(Node::start(settings_for(address), launch));
}

bool eventually(const std::function<bool()>& condition) {
    for (const auto deadline = Clock::now() + patience; !condition();) {
        if (Clock::now() > deadline) return false;
        std::this_thread::sleep_for(5ms);
    }
    return true;
}

std::size_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

void fill(std::span<std::byte> bytes, std::uint64_t seed) {
    std::byte* data = bytes.data();
    for (std::size_t at = 0, size = bytes.size(); at < size; at += sizeof seed) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        std::memcpy(data + at, &seed, size - at < sizeof seed ? size - at : sizeof seed);
    }
}

bool is_filled(std::span<const std::byte> bytes, std::uint64_t seed) {
    const auto expected = std::make_unique_for_overwrite<std::byte[]>(bytes.size());
    fill({expected.get(), bytes.size()}, seed);
    return bytes.empty() || std::memcmp(bytes.data(), expected.get(), bytes.size()) == 0;
}

Port::Port(Node& node, unsigned shard) : node_{node}, shard_{shard} {
    node_.call(shard_, [&](Shard& own) {
        queue_ = own.open().value();
        EXPECT_EQ(own.add(*this), Errc::ok);
    });
}

Port::~Port() {
    node_.run([&](Shard& shard) {
        if (shard.index() != shard_) return;
        shard.remove(*this);
        queue_.close();
    });
}

void Port::put(const Put& put) {
    node_.call(shard_, [&](Shard&) { EXPECT_EQ(queue_.put(put), Errc::ok); });
}

void Port::get(const Get& get) {
    node_.call(shard_, [&](Shard&) { EXPECT_EQ(queue_.get(get), Errc::ok); });
}

void Port::attach(const Match& match) {
    node_.call(shard_, [&](Shard&) { queue_.attach(match).value().detach(); });
}

Event Port::next() {
    std::unique_lock lock{mutex_};
    if (!arrived_.wait_for(lock, patience, [this] { return !events_.empty(); })) {
        throw std::runtime_error{"no event came"};
    }
    const Event event = events_.front();
    events_.pop_front();
    return event;
}

bool Port::has_event() {
    const std::lock_guard guard{mutex_};
    return !events_.empty();
}

bool Port::poll(Shard& /*shard*/) noexcept {
    const std::span<const Event> events = queue_.events();
    if (events.empty()) return false;
    const std::lock_guard guard{mutex_};
    events_.insert(events_.end(), events.begin(), events.end());
    arrived_.notify_all();
    return true;
}

Store::Store(Node& node) : memory{must(node.allocate(4 * max_payload))} {
    for (unsigned shard = 0; shard < node.shard_count(); ++shard) {
        ports.emplace_back(node, shard)
            .attach({.portal = portal,
                     .buffer = memory.bytes(),
                     .access = Access::both,
                     .manage_remote = true});
    }
}

Errc round_trip(Port& from, Nid to, std::span<std::byte> scratch, std::uint32_t offset) {
    static std::atomic<std::uint64_t> seeds;
    const std::uint64_t seed = ++seeds;
    fill(scratch, seed);
    from.put({.target = to, .portal = portal, .ack = true, .offset = offset, .payload = scratch});
    if (const Event acked = from.next(); !acked.ok()) return acked.status;

    std::memset(scratch.data(), 0, scratch.size());
    from.get({.target = to, .portal = portal, .offset = offset, .sink = scratch});
    const Event replied = from.next();
    EXPECT_TRUE(!replied.ok() || is_filled(scratch, seed)) << scratch.size() << " bytes";
    return replied.status;
}

Errc round_trip(Node& from, Nid to, std::size_t size, unsigned shard) {
    const Buffer scratch = must(from.allocate(size));
    Port port{from, shard};
    return round_trip(port, to, scratch.bytes());
}

}  // namespace ulnet::node_test
