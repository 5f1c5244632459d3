#pragma once

/// \file
/// Two devices in one thread, stepped by hand. A helper that cannot do its job throws, which fails
/// the test.

#include <gtest/gtest.h>

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <stdexcept>
#include <vector>

#include <ulnet/driver.hpp>

#include "driver/shared_heap.hpp"

namespace ulnet::conformance {

using driver::Completion;
using driver::DeviceEvent;
using driver::Posted;
using Bytes = std::vector<std::byte>;
using Event = DeviceEvent::Kind;

struct Options {
    InterfaceSettings a, b;
    unsigned frames = 70'000;
    std::chrono::seconds patience{30};
    std::function<void()> advance = [] {};
};
Options& options();

inline constexpr unsigned depth = 8, shards = 2;
inline constexpr std::size_t mebibyte = std::size_t{1} << 20;

template <class T>
T must(Result<T> result) {
    if (!result) throw std::runtime_error{result.error().message};
    return std::move(*result);
}

/// Different for each seed, and with no short period.
Bytes pattern(std::size_t size, unsigned seed);
Bytes copy_of(const std::byte* data, std::size_t size);
bool readable(int fd, std::chrono::milliseconds wait = {});
std::size_t open_descriptors();

/// One end of a connection, and all that its device has said about it.
struct End {
    const DeviceEvent* find(Event kind) const;
    bool broken() const { return failure != Errc::ok || find(Event::failed) != nullptr; }

    std::unique_ptr<driver::Channel> channel;
    driver::Lane* lane = nullptr;
    driver::Queue* queue = nullptr;
    std::vector<DeviceEvent> events;
    std::deque<Completion> received;
    std::uint64_t posted = 0, sent = 0, revoked = 0;
    Errc failure = Errc::ok;
    bool drained = false;
};

enum class Place : bool { heap, malloc };

/// A node with one interface.
struct Side {
    explicit Side(const InterfaceSettings& interface);
    ~Side();

    void manage();
    /// Flushes and polls each queue once, and returns the number of completions.
    std::size_t poll();
    End& add(std::unique_ptr<driver::Channel> channel);
    /// Registered memory, which lasts as long as the side.
    driver::Memory memory(const Bytes& content, Place place = Place::heap);

    InterfaceSettings interface;
    std::unique_ptr<driver::SharedHeap> heap;
    std::unique_ptr<driver::Device> device;
    std::list<Buffer> buffers;
    std::list<Bytes> plain_buffers;
    std::vector<driver::MemoryKey> keys;
    std::list<End> ends;
    std::deque<End*> requests;
    std::deque<Event> news;  ///< The events that are of no channel.
    std::size_t burst = 32;  ///< The room given to `poll`.
    bool polled = true;      ///< If false, `Rig::step` only flushes its queues.
    unsigned woken = 0;
};

struct Link {
    End& a;
    End& b;
};

class Rig : public testing::Test {
public:
    void SetUp() override;
    void TearDown() override;

    void step();
    void step_until(const std::function<bool()>& done, const char* what);
    /// Gives whatever should not happen the time to.
    void step_a_while();
    const DeviceEvent& await(End& end, Event kind);
    /// Repeats a call until it is accepted.
    void insist(const std::function<Posted()>& post);

    End& resolve(Side& from, const InterfaceSettings& to, std::uint32_t address);
    static void create(Side& side, End& end, unsigned shard = 0, unsigned lane_depth = depth);
    /// Goes as far as `connect`, unless the channel fails first.
    End& dial(Side& from, const Side& to, const Bytes& private_data = {}, unsigned shard = 0);
    End& await_request(Side& side);
    Link connect(unsigned shard_a = 0, unsigned shard_b = 0);
    void drain(End& end);
    void close(End& end);

    static Posted try_send(End& end, const Bytes& frame);
    void send(End& end, const Bytes& frame);
    /// The next frame, which is released.
    Bytes receive(End& end);
    void await_sent(End& end);
    /// Sends `count` frames, `depth` at a time, and expects each to arrive intact and complete.
    void stream(End& from, End& to, unsigned count, const std::function<Bytes(unsigned)>& frame);
    /// Arms the end's queue, polling as need be.
    void arm(End& end);

    void grant(End& end, const driver::Memory& memory, driver::Grant& grant);
    void revoke(End& end, driver::Grant& grant);
    /// Sends a frame that holds a loan of `source`.
    void lend(End& end, const driver::Memory& source);
    /// The bytes that the next frame lends. The frame is not released.
    const std::byte* borrow(End& end, std::uint32_t length);

    std::unique_ptr<Side> a, b;

private:
    std::size_t descriptors_ = 0;
};

void register_lending_tests();

}  // namespace ulnet::conformance
