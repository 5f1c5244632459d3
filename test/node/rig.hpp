#pragma once

/// \file
/// Real nodes on shm, driven from the test's own thread.

#include <gtest/gtest.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>

#include <ulnet/ulnet.hpp>

namespace ulnet::node_test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

inline constexpr std::chrono::seconds patience{60};
inline constexpr std::uint8_t portal = 7;

template <class T>
T must(Result<T> result) {
    if (!result) throw std::runtime_error{result.error().message};
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

/// `ok` for a success.
template <class T>
Errc code_of(const Result<T>& result) {
    return result ? Errc::ok : result.error().code;
}

constexpr Nid shm_nid(std::uint32_t address, std::uint16_t net = 0) {
    return Nid::of(Net::of(NetType::shm, net), address);
}

/// In a domain that is this process's own.
InterfaceSettings interface_for(Nid nid);
/// With small pools, which are quick to make.
Settings settings_for(std::uint32_t address);
Node start_node(std::uint32_t address, const Launch& launch = {});

bool eventually(const std::function<bool()>& condition);
std::size_t open_descriptors();
void fill(std::span<std::byte> bytes, std::uint64_t seed);
bool is_filled(std::span<const std::byte> bytes, std::uint64_t seed);

/// A queue on one shard, whose events a Service hands to the test's thread.
class Port final : Service {
public:
    explicit Port(Node& node, unsigned shard = 0);
    Port(const Port&) = delete;
    ~Port() override;

    void put(const Put& put);
    void get(const Get& get);
    void attach(const Match& match);
    /// Throws if none comes.
    Event next();
    bool has_event();

private:
    bool poll(Shard& shard) noexcept override;

    Node& node_;
    unsigned shard_;
    Queue queue_;
    std::mutex mutex_;
    std::condition_variable arrived_;
    std::deque<Event> events_;
};

/// Takes any number of PUTs on every shard of a node, and lets them be fetched again.
class Store {
public:
    explicit Store(Node& node);

    Buffer memory;
    std::deque<Port> ports;
};

/// PUTs new bytes at `offset` of a Store, and GETs them back. Returns the first failure.
Errc round_trip(Port& from, Nid to, std::span<std::byte> scratch, std::uint32_t offset = 0);
Errc round_trip(Node& from, Nid to, std::size_t size = 100, unsigned shard = 0);

}  // namespace ulnet::node_test
