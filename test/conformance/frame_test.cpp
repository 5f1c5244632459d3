#include <cstring>

#include "conformance/rig.hpp"

namespace ulnet::conformance {
namespace {

using Frames = Rig;

struct Sleeping : Rig {
    /// Runs the device, and all of side `awake`, until the end's queue is woken.
    static bool wakes(End& end, Side& awake) {
        const auto deadline = std::chrono::steady_clock::now() + options().patience;
        bool woken = false;
        while (!woken && std::chrono::steady_clock::now() < deadline) {
            awake.poll();
            options().advance();
            woken = readable(end.queue->wake_fd(), std::chrono::milliseconds{1});
        }
        end.queue->disarm();
        return woken;
    }
};

TEST_F(Frames, EverySizeArrivesInOrder) {
    auto link = connect();
    const unsigned stride = options().frames < driver::frame_size ? 13 : 1;
    stream(link.a, link.b, (driver::frame_size - 1) / stride + 1,
           [&](unsigned i) { return pattern(driver::frame_size - i * stride, i); });
    stream(link.b, link.a, 300, [](unsigned i) { return pattern(i + 1, i); });
}

TEST_F(Frames, ALongStreamOutlastsEveryIndex) {
    auto link = connect();
    stream(link.a, link.b, options().frames, [](unsigned i) { return pattern(8 + i % 150, i); });
    stream(link.b, link.a, depth, [](unsigned i) { return pattern(8, i); });
}

TEST_F(Frames, TheLastFrameOfAConversationCompletesWithoutAnAnswer) {
    auto link = connect();
    for (unsigned i = 0; i < 20; ++i) {
        send(link.a, pattern(48, i));
        send(link.b, receive(link.b));
        ASSERT_EQ(receive(link.a), pattern(48, i));
    }
    await_sent(link.a);
    await_sent(link.b);
}

TEST_F(Frames, AnEmptySendSendsAndCompletesNothing) {
    auto link = connect();
    for (unsigned i = 0; i < 100; ++i) {
        std::byte* frame = nullptr;
        insist([&] { return link.a.lane->open_frame(frame); });
        std::memset(frame, 0xff, driver::frame_size);
        link.a.lane->send(0);
    }
    stream(link.a, link.b, 3, [](unsigned i) { return pattern(10, i); });
    step_a_while();
    EXPECT_TRUE(link.b.received.empty());
    EXPECT_EQ(link.a.sent, 3U);
}

TEST_F(Frames, AHeldFrameStaysIntactWhileLaterOnesAreReleased) {
    auto link = connect();
    for (unsigned round = 0; round < 20; ++round) {
        const unsigned count = depth / 2;
        for (unsigned i = 0; i < count; ++i) send(link.a, pattern(3000, round + i));
        step_until([&] { return link.b.received.size() == count; }, "frames");
        for (const unsigned i : {2, 3, 1}) link.b.lane->release(link.b.received[i].buffer);
        link.b.received.resize(1);
        send(link.a, pattern(3000, 99));
        step_until([&] { return link.b.received.size() == 2; }, "a frame");
        ASSERT_EQ(receive(link.b), pattern(3000, round));
        ASSERT_EQ(receive(link.b), pattern(3000, 99));
        await_sent(link.a);
    }
}

TEST_F(Frames, AllThePromisedReceiveBuffersCanBeHeldAtOnce) {
    auto link = connect();
    const unsigned buffers = 2 * depth + 2;
    for (unsigned i = 0; i < buffers; ++i) send(link.a, pattern(100, i));
    step_until([&] { return link.b.received.size() == buffers; }, "frames");
    for (unsigned i = 0; i < buffers; ++i) EXPECT_EQ(receive(link.b), pattern(100, i));
    await_sent(link.a);
}

TEST_F(Frames, ALaneThatIsNotPolledFillsUpAndThenRecovers) {
    auto link = connect();
    a->polled = false;
    unsigned count = 0;
    Posted posted{};
    for (; (posted = try_send(link.a, pattern(2000, count))) == Posted::ok; ++count) {
        ASSERT_LT(count, 100'000U);
        ASSERT_EQ(receive(link.b), pattern(2000, count));
    }
    EXPECT_TRUE(posted == Posted::lane_full || posted == Posted::starved);
    EXPECT_GE(count, 1U);
    a->polled = true;
    await_sent(link.a);
    stream(link.a, link.b, 2 * count, [](unsigned i) { return pattern(2000, i); });
}

TEST_F(Frames, LanesOnEveryQueueMayEachHaveAFrameOpen) {
    const std::vector<Link> links{connect(0, 0), connect(0, 1), connect(1, 0), connect(0, 0)};
    std::vector<std::byte*> frames(links.size());
    for (unsigned i = 0; i < links.size(); ++i) {
        insist([&] { return links[i].a.lane->open_frame(frames[i]); });
    }
    for (unsigned i = 0; i < links.size(); ++i) {
        std::memcpy(frames[i], pattern(driver::frame_size, i).data(), driver::frame_size);
    }
    for (unsigned i = links.size(); i-- > 0;) {
        links[i].a.lane->send(driver::frame_size);
        ++links[i].a.posted;
    }
    for (unsigned i = 0; i < links.size(); ++i) {
        EXPECT_EQ(receive(links[i].b), pattern(driver::frame_size, i));
    }
}

TEST_F(Frames, APollWithRoomForOneCompletionLosesNothing) {
    a->burst = b->burst = 1;
    const std::vector<Link> links{connect(), connect(), connect()};
    for (unsigned i = 0; i < depth; ++i) {
        for (const Link& link : links) {
            send(link.a, pattern(64, i));
            send(link.b, pattern(65, i));
        }
    }
    for (const Link& link : links) {
        for (unsigned i = 0; i < depth; ++i) {
            EXPECT_EQ(receive(link.b), pattern(64, i));
            EXPECT_EQ(receive(link.a), pattern(65, i));
        }
        await_sent(link.a);
        await_sent(link.b);
    }
}

TEST_F(Frames, ALaneThatHasLongBeenIdleStillHearsAndCompletes) {
    auto link = connect();
    for (unsigned round = 0; round < 2; ++round) {
        send(link.a, pattern(64, round));
        for (unsigned i = 0; i < 3000; ++i) a->poll();
        EXPECT_EQ(receive(link.b), pattern(64, round));
        await_sent(link.a);
        for (unsigned i = 0; i < 3000; ++i) b->poll();
    }
}

TEST_F(Sleeping, AFrameWakesAnArmedQueueEveryTime) {
    auto link = connect();
    for (unsigned i = 0; i < 5; ++i) {
        arm(link.b);
        ASSERT_EQ(try_send(link.a, pattern(64, i)), Posted::ok);
        ASSERT_TRUE(wakes(link.b, *a));
        EXPECT_EQ(receive(link.b), pattern(64, i));
        await_sent(link.a);
    }
}

TEST_F(Sleeping, ASendersQueueDoesNotSleepThroughItsCompletion) {
    auto link = connect();
    send(link.a, pattern(64, 1));
    step_until([&] { return !link.b.received.empty(); }, "a frame");
    arm(link.a);
    // Where a frame completes on arrival, that has been reported before the queue would arm.
    link.b.lane->release(link.b.received.front().buffer);
    if (link.a.sent == 0) {
        EXPECT_TRUE(wakes(link.a, *b));
    } else {
        link.a.queue->disarm();
    }
    await_sent(link.a);
}

TEST_F(Sleeping, AQueueWithAFrameWaitingRefusesToSleepOrWakesAtOnce) {
    auto link = connect();
    b->polled = false;
    send(link.a, pattern(64, 1));
    step_a_while();
    if (link.b.queue->arm()) {
        EXPECT_TRUE(wakes(link.b, *a));
    } else {
        link.b.queue->disarm();
    }
    b->polled = true;
    EXPECT_EQ(receive(link.b), pattern(64, 1));
}

TEST_F(Sleeping, AnIdleQueueSleepsThroughAnotherQueuesTraffic) {
    auto idle = connect(0, 0);
    auto busy = connect(1, 1);
    arm(idle.b);
    ASSERT_EQ(try_send(busy.a, pattern(64, 1)), Posted::ok);
    busy.a.queue->flush();
    options().advance();
    EXPECT_FALSE(readable(idle.b.queue->wake_fd(), std::chrono::milliseconds{20}));
    idle.b.queue->disarm();
    EXPECT_EQ(receive(busy.b), pattern(64, 1));
}

}  // namespace
}  // namespace ulnet::conformance
