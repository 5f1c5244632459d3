// PUTs of 8 bytes through the public API, for test/mlx5/count-instructions. Unpacked, each is a
// message of 104 bytes. The sender's count runs to the doorbell, and then to its `sent` events.

#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "mlx5/counting.hpp"
#include "mlx5/stack.hpp"

namespace ulnet::counting {
namespace {

class Stream {
public:
    explicit Stream(const std::string& arguments)
        : sender_{"127.0.0.1@o2ib" + arguments}, receiver_{"127.0.0.2@o2ib" + arguments} {
        receiver_.queue
            .attach({.portal = portal, .buffer = receiver_.memory.bytes(), .manage_remote = true})
            .value()
            .detach();
        for (std::uint32_t n = 0; n < puts_.size(); ++n) {
            puts_[n] = {.target = receiver_.nid,
                        .portal = portal,
                        .offset = 8 * n,
                        .payload = std::as_bytes(std::span{&payloads_[n], 1})};
        }
        round({Phase::warm_up}, 1);  // Connects.
    }

    void round(Meter meter, unsigned burst) {
        for (std::uint64_t& payload : payloads_) payload = ++next_;
        std::size_t accepted = 0;
        meter(Phase::post, [&] {
            accepted = sender_.queue.put({puts_.data(), burst}).count;
            sender_.shard.flush();
        });
        ASSERT_EQ(accepted, burst);

        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{60};
        for (std::size_t sent = 0, arrived = 0; sent < burst || arrived < burst;) {
            ASSERT_LT(std::chrono::steady_clock::now(), deadline);
            model::step();
            meter(Phase::receive, [&] { arrived += successes(receiver_.queue); });
            model::step();
            meter(Phase::complete, [&] { sent += successes(sender_.queue); });
        }
        ASSERT_EQ(std::memcmp(receiver_.memory.data(), payloads_.data(), 8 * burst), 0);
    }

private:
    static constexpr std::uint8_t portal = 9;

    static std::size_t successes(Queue& queue) {
        std::size_t count = 0;
        for (const Event& event : queue.poll()) count += event.ok() ? 1 : 0;
        return count;
    }

    stack::Station sender_, receiver_;
    std::array<Put, 32> puts_{};
    std::array<std::uint64_t, 32> payloads_{};
    std::uint64_t next_ = 0;
};

void measure_stack(const std::string& name, const std::string& extensions) {
    // With these credits no burst waits for any.
    Stream stream{",driver=mlx5,peer_credits=128,extensions=" + extensions};
    measure(name, [&](Meter meter, unsigned burst) { stream.round(meter, burst); });
}

TEST(StackInstructions, EveryUnpackedPutArrives) { measure_stack("whole stack, unpacked", "off"); }

TEST(StackInstructions, EveryPackedPutArrives) { measure_stack("whole stack, packed", "on"); }

}  // namespace
}  // namespace ulnet::counting
