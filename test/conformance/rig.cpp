#include "conformance/rig.hpp"

#include <poll.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <thread>

namespace ulnet::conformance {
namespace {

using Clock = std::chrono::steady_clock;

void record(End& end, const Completion& completion) {
    EXPECT_FALSE(end.drained) << "a completion followed `drained`";
    switch (completion.kind) {
        case Completion::Kind::received:
            EXPECT_EQ(reinterpret_cast<std::uintptr_t>(completion.data) % 8, 0U);
            end.received.push_back(completion);
            break;
        case Completion::Kind::sent:
            end.sent += completion.length;
            EXPECT_LE(end.sent, end.posted);
            break;
        case Completion::Kind::revoked:
            end.revoked += completion.length;
            break;
        case Completion::Kind::failed:
            EXPECT_EQ(end.failure, Errc::ok) << "a lane failed twice";
            EXPECT_NE(completion.error, Errc::ok);
            end.failure = completion.error;
            break;
        default:
            end.drained = true;
    }
}

}  // namespace

Options& options() {
    static Options instance;
    return instance;
}

Bytes pattern(std::size_t size, unsigned seed) {
    Bytes bytes(size);
    std::byte* data = bytes.data();
    std::uint64_t state = seed;
    for (std::size_t at = 0; at < size; at += sizeof state) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        std::memcpy(data + at, &state, size - at < sizeof state ? size - at : sizeof state);
    }
    return bytes;
}

Bytes copy_of(const std::byte* data, std::size_t size) { return {data, data + size}; }

bool readable(int fd, std::chrono::milliseconds wait) {
    pollfd watched{fd, POLLIN, 0};
    return ::poll(&watched, 1, static_cast<int>(wait.count())) == 1;
}

std::size_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {});
}

const DeviceEvent* End::find(Event kind) const {
    for (const auto& event : events) {
        if (event.kind == kind) return &event;
    }
    return nullptr;
}

Side::Side(const InterfaceSettings& settings) : interface {
    settings
}, heap{must(driver::SharedHeap::create(64 * mebibyte))},
    device{must(driver::open_device({interface, shards, heap.get()}))} {
}

Side::~Side() {
    ends.clear();
    for (const auto& key : keys) device->deregister_memory(key);
    device.reset();
}

void Side::manage() {
    // As management does, it asks only when the descriptor says so.
    if (!readable(device->event_fd())) return;
    for (DeviceEvent event{}; device->next_event(event); event = {}) {
        if (event.kind == Event::request) {
            requests.push_back(&add(std::move(event.incoming)));
            requests.back()->events.push_back(std::move(event));
        } else if (event.channel != nullptr) {
            static_cast<End*>(event.channel->owner)->events.push_back(std::move(event));
        } else {
            news.push_back(event.kind);
        }
    }
}

std::size_t Side::poll() {
    std::size_t total = 0;
    std::vector<Completion> completions(burst);
    for (unsigned shard = 0; shard < shards; ++shard) {
        auto& queue = device->queue(shard);
        queue.flush();
        const std::size_t count = polled ? queue.poll(completions) : 0;
        for (const auto& completion : std::span{completions}.first(count)) {
            if (completion.kind == Completion::Kind::woken) {
                ++woken;
                continue;
            }
            auto& end = *static_cast<End*>(completion.owner);
            EXPECT_EQ(end.queue, &queue);
            record(end, completion);
        }
        total += count;
    }
    return total;
}

End& Side::add(std::unique_ptr<driver::Channel> channel) {
    End& end = ends.emplace_back();
    end.channel = std::move(channel);
    end.channel->owner = &end;
    return end;
}

driver::Memory Side::memory(const Bytes& content, Place place) {
    std::span<std::byte> bytes;
    if (place == Place::heap) {
        const auto ignore = [](std::span<std::byte>) { return Result<>{}; };
        bytes = buffers.emplace_back(must(heap->allocate(content.size(), ignore))).bytes();
        std::memcpy(bytes.data(), content.data(), content.size());
    } else {
        bytes = plain_buffers.emplace_back(content);
    }
    keys.push_back(must(device->register_memory(bytes)));
    return {bytes.data(), static_cast<std::uint32_t>(bytes.size()), keys.back()};
}

void Rig::SetUp() {
    descriptors_ = open_descriptors();
    a = std::make_unique<Side>(options().a);
    b = std::make_unique<Side>(options().b);
}

void Rig::TearDown() {
    for (Side* side : {a.get(), b.get()}) {
        if (side == nullptr) continue;
        side->polled = true;
        for (End& end : side->ends) close(end);
    }
    a.reset();
    b.reset();
    EXPECT_EQ(open_descriptors(), descriptors_) << "descriptors have leaked";
}

void Rig::step() {
    for (Side* side : {a.get(), b.get()}) {
        if (side == nullptr) continue;
        side->manage();
        side->poll();
        options().advance();
    }
}

void Rig::step_until(const std::function<bool()>& done, const char* what) {
    const auto deadline = Clock::now() + options().patience;
    for (unsigned steps = 0; !done(); ++steps) {
        if (Clock::now() > deadline) throw std::runtime_error{std::string{"waited for "} + what};
        // The kernel may need this CPU to play the device.
        if (steps > 16) std::this_thread::sleep_for(std::chrono::microseconds{100});
        step();
    }
}

void Rig::step_a_while() {
    const auto end = Clock::now() + std::chrono::milliseconds{20};
    unsigned steps = 0;
    step_until([&] { return ++steps > 20 && Clock::now() > end; }, "time to pass");
}

const DeviceEvent& Rig::await(End& end, Event kind) {
    step_until([&] { return end.find(kind) || end.find(Event::failed); }, "an event");
    if (const auto* event = end.find(kind)) return *event;
    throw std::runtime_error{std::string{"the channel failed: "} +
                             name(end.find(Event::failed)->error)};
}

void Rig::insist(const std::function<Posted()>& post) {
    step_until([&] { return post() == Posted::ok; }, "work to be accepted");
}

End& Rig::resolve(Side& from, const InterfaceSettings& to, std::uint32_t address) {
    // A device dials its own service.
    Tunables tunables = from.interface.tunables;
    tunables.service = to.tunables.service;
    from.device->set_tunables(tunables);
    return from.add(must(from.device->resolve(address)));
}

void Rig::create(Side& side, End& end, unsigned shard, unsigned lane_depth) {
    end.lane = must(end.channel->create(shard, lane_depth));
    end.queue = &side.device->queue(shard);
    end.queue->adopt(*end.lane, &end);
}

End& Rig::dial(Side& from, const Side& to, const Bytes& private_data, unsigned shard) {
    End& end = resolve(from, to.interface, to.device->address());
    await(end, Event::resolved);
    create(from, end, shard);
    end.channel->connect(private_data);
    return end;
}

End& Rig::await_request(Side& side) {
    step_until([&] { return !side.requests.empty(); }, "a request");
    End& end = *side.requests.front();
    side.requests.pop_front();
    return end;
}

Link Rig::connect(unsigned shard_a, unsigned shard_b) {
    End& caller = dial(*a, *b, pattern(8, 1), shard_a);
    End& callee = await_request(*b);
    create(*b, callee, shard_b);
    callee.channel->accept(pattern(8, 2));
    await(caller, Event::established);
    await(callee, Event::established);
    return {caller, callee};
}

void Rig::drain(End& end) {
    end.channel->disconnect();
    end.queue->drain(*end.lane);
    step_until([&] { return end.drained; }, "a lane to drain");
}

void Rig::close(End& end) {
    if (end.channel && end.lane != nullptr && !end.drained) drain(end);
    end.channel.reset();
}

Posted Rig::try_send(End& end, const Bytes& frame) {
    std::byte* room = nullptr;
    const Posted posted = end.lane->open_frame(room);
    if (posted != Posted::ok) return posted;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(room) % 8, 0U);
    std::memcpy(room, frame.data(), frame.size());
    end.lane->send(frame.size());
    ++end.posted;
    return posted;
}

void Rig::send(End& end, const Bytes& frame) {
    insist([&] { return try_send(end, frame); });
}

Bytes Rig::receive(End& end) {
    step_until([&] { return !end.received.empty(); }, "a frame");
    const Completion frame = end.received.front();
    end.received.pop_front();
    Bytes bytes = copy_of(frame.data, frame.length);
    end.lane->release(frame.buffer);
    return bytes;
}

void Rig::await_sent(End& end) {
    step_until([&] { return end.sent == end.posted; }, "frames to complete");
}

void Rig::stream(End& from, End& to, unsigned count, const std::function<Bytes(unsigned)>& frame) {
    for (unsigned sent = 0, received = 0; received < count;) {
        step_until(
            [&] {
                while (sent < std::min(count, received + depth) &&
                       try_send(from, frame(sent)) == Posted::ok) {
                    ++sent;
                }
                return sent > received;
            },
            "room for a frame");
        for (; received < sent; ++received) {
            if (receive(to) == frame(received)) continue;
            throw std::runtime_error{"frame " + std::to_string(received) + " is not as sent"};
        }
        to.queue->flush();
    }
    await_sent(from);
}

void Rig::arm(End& end) {
    step_until(
        [&] {
            if (end.queue->arm() && !readable(end.queue->wake_fd())) return true;
            end.queue->disarm();
            return false;
        },
        "an idle queue to arm");
}

void Rig::grant(End& end, const driver::Memory& memory, driver::Grant& grant) {
    insist([&] { return end.lane->grant(memory, grant); });
}

void Rig::revoke(End& end, driver::Grant& grant) {
    const std::uint64_t before = end.revoked;
    Posted posted{};
    insist([&] {
        posted = end.lane->revoke(grant);
        return posted == Posted::pending ? Posted::ok : posted;
    });
    step_until([&] { return posted == Posted::ok || end.revoked > before; }, "a revocation");
}

void Rig::lend(End& end, const driver::Memory& source) {
    insist([&] {
        std::byte* frame = nullptr;
        std::uint64_t loan = 0;
        Posted posted = end.lane->open_frame(frame);
        if (posted != Posted::ok) return posted;
        posted = end.lane->lend({source.data, source.length}, loan);
        std::memcpy(frame, &loan, sizeof loan);
        end.lane->send(posted == Posted::ok ? sizeof loan : 0);
        return posted;
    });
    ++end.posted;
}

const std::byte* Rig::borrow(End& end, std::uint32_t length) {
    step_until([&] { return !end.received.empty(); }, "a frame with a loan");
    std::uint64_t loan = 0;
    std::memcpy(&loan, end.received.front().data, sizeof loan);
    const std::byte* bytes = end.lane->borrow(loan, length);
    if (bytes == nullptr) throw std::runtime_error{"a loan names nothing"};
    return bytes;
}

}  // namespace ulnet::conformance
