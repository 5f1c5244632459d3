// PUT and GET from the public API down to the model.

#include "mlx5/stack.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "mlx5/model/model.hpp"

namespace ulnet::stack {
namespace {

using conformance::Bytes;
using conformance::pattern;

struct Pairing {
    const char* name;
    const char* client;
    const char* server;
};

void PrintTo(const Pairing& pairing, std::ostream* out) { *out << pairing.name; }

/// Around each change of method: in a CQE, inline, gathered, and written into a window.
constexpr std::array sizes{0U,    1U,    8U,    132U,  133U,  140U,   141U,
                           1000U, 3976U, 3977U, 4001U, 4097U, 65537U, 1U << 20};
constexpr std::uint8_t portal = 9;

class Mlx5Stack : public testing::TestWithParam<Pairing> {
protected:
    Mlx5Stack() {
        server.queue
            .attach({.portal = portal,
                     .buffer = server.memory.bytes(),
                     .access = Access::both,
                     .manage_remote = true})
            .value()
            .detach();
    }

    /// Offers the operations until all are taken, and expects one event for each on either side.
    template <class Offer>
    void carry_out(std::size_t count, std::size_t bytes, Offer offer) {
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{30};
        std::size_t offered = 0, events = 0, moved = 0;
        while (events < 2 * count) {
            ASSERT_LT(std::chrono::steady_clock::now(), deadline);
            if (offered < count) offered += offer(offered).count;
            for (Station* station : {&client, &server}) {
                for (const Event& event : station->queue.poll()) {
                    ASSERT_STREQ(name(event.status), "ok");
                    ++events;
                    moved += event.length;
                }
                model::step();
            }
        }
        EXPECT_EQ(moved, 2 * bytes);
    }

    /// Moves one piece of each size, all at once, and expects the bytes between them untouched.
    template <class Operation>
    void transfer(Station& from, Station& to, std::span<const unsigned> lengths, Operation make) {
        const Bytes source = pattern(from.memory.size(), ++seed_);
        Bytes expected = pattern(to.memory.size(), ++seed_);
        std::memcpy(from.memory.data(), source.data(), source.size());
        std::memcpy(to.memory.data(), expected.data(), expected.size());

        std::vector<decltype(make(0, {}))> burst;
        std::uint32_t offset = 1;
        std::size_t bytes = 0;
        for (const unsigned length : lengths) {
            burst.push_back(make(offset, client.memory.bytes().subspan(offset, length)));
            std::memcpy(&expected[offset], &source[offset], length);
            offset += length + 3;
            bytes += length;
        }
        carry_out(burst.size(), bytes,
                  [&](std::size_t done) { return start(std::span{burst}.subspan(done)); });
        EXPECT_EQ(std::memcmp(to.memory.data(), expected.data(), expected.size()), 0);
    }

    void put(std::span<const unsigned> lengths) {
        transfer(client, server, lengths, [&](std::uint32_t offset, std::span<std::byte> bytes) {
            return Put{.target = server.nid,
                       .portal = portal,
                       .ack = true,
                       .offset = offset,
                       .payload = bytes};
        });
    }

    void get(std::span<const unsigned> lengths, bool exact) {
        transfer(server, client, lengths, [&](std::uint32_t offset, std::span<std::byte> bytes) {
            return Get{.target = server.nid,
                       .portal = portal,
                       .exact = exact,
                       .offset = offset,
                       .sink = bytes};
        });
    }

    void expect_windows_used_and_closed() const {
        const model::Census now = model::census();
        EXPECT_GT(now.writes, before_.writes);
        EXPECT_GT(now.binds, before_.binds);
        EXPECT_EQ(now.invalidations - before_.invalidations, now.binds - before_.binds);
    }

    Station client{std::string{"127.0.0.1@o2ib"} + GetParam().client};
    Station server{std::string{"127.0.0.2@o2ib"} + GetParam().server};

private:
    Accepted start(std::span<const Put> burst) { return client.queue.put(burst); }
    Accepted start(std::span<const Get> burst) { return client.queue.get(burst); }

    model::Census before_ = model::census();
    unsigned seed_ = 0;
};

TEST_P(Mlx5Stack, PutsOfEverySizeArriveIntact) {
    put(sizes);
    expect_windows_used_and_closed();
}

TEST_P(Mlx5Stack, GetsOfEverySizeArriveIntact) {
    get(sizes, false);
    get(sizes, true);
    expect_windows_used_and_closed();
}

TEST_P(Mlx5Stack, ThousandsOfMixedMessagesOutlastTheCreditsAndWindows) {
    std::vector<unsigned> lengths(2000);
    std::generate(lengths.begin(), lengths.end(),
                  [n = 0U]() mutable { return ++n % 5 == 0 ? 4000 + n : n % 300; });
    put(lengths);
    get(lengths, true);
    expect_windows_used_and_closed();
}

TEST_P(Mlx5Stack, ShardsOnTheirOwnThreadsWakeForEveryMessage) {
    using namespace std::chrono_literals;
    constexpr auto patience = 20s;
    constexpr unsigned length = 5000;
    const auto await = [&](Station& station) {
        for (const auto start = station.shard.read_clock();;) {
            const auto events = station.queue.wait(patience);
            if (station.shard.read_clock() - start >= patience) return false;
            if (!events.empty()) return events[0].ok();
        }
    };
    constexpr unsigned count = 20;
    std::atomic<bool> acked = false;
    std::jthread serving{[&] {
        for (unsigned n = 0; n < count; ++n) ASSERT_TRUE(await(server));
        // The last ACK may still be on its way out.
        for (unsigned n = 0; n < 2000 && !acked; ++n) server.queue.wait(10ms);
    }};
    for (unsigned n = 0; n < count; ++n) {
        std::this_thread::sleep_for(10ms);
        const auto payload = client.memory.bytes().subspan(n * length, length);
        std::memcpy(payload.data(), pattern(length, n).data(), length);
        ASSERT_EQ(client.queue.put({.target = server.nid,
                                    .portal = portal,
                                    .ack = true,
                                    .offset = n * length,
                                    .payload = payload}),
                  Errc::ok);
        ASSERT_TRUE(await(client));
    }
    acked = true;
    serving.join();
    EXPECT_EQ(std::memcmp(server.memory.data(), client.memory.data(), count * length), 0);
    EXPECT_GT(server.node.counters().sleeps, 0U);
}

INSTANTIATE_TEST_SUITE_P(, Mlx5Stack,
                         testing::Values(Pairing{"Packed", ",driver=mlx5", ",driver=mlx5"},
                                         Pairing{"AsAKernel", ",driver=mlx5,extensions=off",
                                                 ",driver=mlx5,extensions=off"},
                                         Pairing{"Deepest", ",driver=mlx5,peer_credits=255",
                                                 ",driver=mlx5,peer_credits=255"},
                                         Pairing{"WithVerbs", ",driver=mlx5", ",driver=verbs"}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ulnet::stack
