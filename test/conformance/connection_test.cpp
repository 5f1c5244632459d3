#include <algorithm>

#include "conformance/rig.hpp"

namespace ulnet::conformance {
namespace {

using Connecting = Rig;
using Closing = Rig;

void expect_private_data(const DeviceEvent& event, Bytes expected) {
    expected.resize(driver::accept_room);
    EXPECT_EQ(copy_of(event.private_data.data(), event.private_data.size()), expected);
}

TEST_F(Connecting, ADeviceDescribesItself) {
    InterfaceStatus status;
    a->device->describe(status);
    EXPECT_FALSE(status.driver.empty());
    EXPECT_EQ(a->device->address(), a->interface.address.value_or(a->device->address()));
}

TEST_F(Connecting, PrivateDataCrossesBothWaysAndIsZeroFilled) {
    for (const std::size_t spare : {0, 19}) {
        const Bytes question = pattern(driver::connect_room - spare, 1);
        const Bytes answer = pattern(driver::accept_room - spare, 2);
        End& caller = dial(*a, *b, question);
        End& callee = await_request(*b);
        expect_private_data(await(callee, Event::request), question);
        create(*b, callee);
        callee.channel->accept(answer);
        expect_private_data(await(caller, Event::established), answer);
        await(callee, Event::established);
    }
}

TEST_F(Connecting, ARejectCarriesItsPrivateDataThoughItsChannelGoesAtOnce) {
    End& caller = dial(*a, *b, pattern(8, 1));
    End& callee = await_request(*b);
    callee.channel->reject(pattern(driver::reject_room, 3));
    callee.channel.reset();
    expect_private_data(await(caller, Event::rejected), pattern(driver::reject_room, 3));
}

TEST_F(Connecting, AnAddressWithNoListenerSaysSo) {
    const std::uint32_t address = b->device->address();
    b.reset();
    End& caller = resolve(*a, options().b, address);
    step_until([&] { return !caller.events.empty(); }, "an event");
    if (!caller.broken()) {
        create(*a, caller);
        caller.channel->connect(pattern(8, 1));
    }
    EXPECT_EQ(await(caller, Event::failed).error, Errc::no_listener);
}

TEST_F(Connecting, ATakenAddressIsRefusedUntilItsDeviceCloses) {
    const auto second = driver::open_device({options().b, shards, a->heap.get()});
    ASSERT_FALSE(second);
    EXPECT_EQ(second.error().code, Errc::address_in_use);
    b.reset();
    b = std::make_unique<Side>(options().b);
    connect();
}

TEST_F(Connecting, CrossedConnectsBothSucceed) {
    End& from_a = dial(*a, *b, pattern(8, 1));
    End& from_b = dial(*b, *a, pattern(8, 2));
    for (Side* side : {a.get(), b.get()}) {
        End& callee = await_request(*side);
        create(*side, callee);
        callee.channel->accept(pattern(8, 3));
    }
    await(from_a, Event::established);
    await(from_b, Event::established);
}

TEST_F(Connecting, TheDiallerMaySendBeforeTheOtherSideKnowsItIsEstablished) {
    End& caller = dial(*a, *b, pattern(8, 1));
    End& callee = await_request(*b);
    create(*b, callee);
    callee.channel->accept(pattern(8, 2));
    await(caller, Event::established);
    send(caller, pattern(100, 4));
    EXPECT_EQ(receive(callee), pattern(100, 4));
    if (callee.find(Event::established) == nullptr) callee.channel->data_arrived();
    await(callee, Event::established);
}

TEST_F(Closing, AChannelCanBeDestroyedAtEveryStepBeforeAdoption) {
    for (int steps = 0; steps < 3; ++steps) {
        End& caller = resolve(*a, b->interface, b->device->address());
        if (steps > 0) await(caller, Event::resolved);
        if (steps > 1) must(caller.channel->create(0, depth));
        caller.channel.reset();
        const std::size_t events = caller.events.size();
        step_a_while();
        EXPECT_EQ(caller.events.size(), events);
    }
    EXPECT_TRUE(b->requests.empty());
    connect();
}

TEST_F(Closing, ARequestThatIsDroppedEndsTheDial) {
    End& caller = dial(*a, *b, pattern(8, 1));
    await_request(*b).channel.reset();
    step_until([&] { return caller.broken() || caller.find(Event::rejected); }, "a refusal");
    EXPECT_EQ(caller.find(Event::established), nullptr);
}

TEST_F(Closing, ALaneDrainsBeforeItHasDialled) {
    End& caller = resolve(*a, b->interface, b->device->address());
    await(caller, Event::resolved);
    create(*a, caller);
    drain(caller);
}

TEST_F(Closing, ALaneDrainsAtEveryStepOfTheHandshake) {
    for (int steps = 0; steps < 4; ++steps) {
        End& caller = dial(*a, *b, pattern(8, 1));
        End& callee = await_request(*b);
        if (steps > 0) create(*b, callee);
        if (steps > 1) callee.channel->accept(pattern(8, 2));
        if (steps > 2) await(caller, Event::established);
        close(steps % 2 == 0 ? caller : callee);
        close(steps % 2 == 0 ? callee : caller);
    }
    auto link = connect();
    send(link.a, pattern(64, 5));
    EXPECT_EQ(receive(link.b), pattern(64, 5));
}

TEST_F(Closing, EitherSideHearsOfTheOthersDisconnect) {
    for (const bool by_caller : {true, false}) {
        auto link = connect();
        drain(by_caller ? link.a : link.b);
        await(by_caller ? link.b : link.a, Event::failed);
    }
}

TEST_F(Closing, ALaneWithWorkUnderWayDrainsWithoutThePeersHelp) {
    auto link = connect();
    driver::Grant granted;
    grant(link.a, a->memory(pattern(4096, 1)), granted);
    send(link.b, pattern(100, 2));
    step_until([&] { return !link.a.received.empty(); }, "a frame");
    for (unsigned i = 0; i < depth; ++i) send(link.a, pattern(1000, i));
    link.a.queue->flush();

    link.a.channel->disconnect();
    link.a.queue->drain(*link.a.lane);
    std::unique_ptr<Side> stopped = std::move(b);
    step_until([&] { return link.a.drained; }, "a lane to drain");
    b = std::move(stopped);
    step_a_while();
}

TEST_F(Closing, FramesThatHadArrivedAreReportedAndStayReadableAfterDrained) {
    auto link = connect();
    b->polled = false;
    for (unsigned i = 0; i < 3; ++i) send(link.a, pattern(300, i));
    step_a_while();
    const std::uint64_t promised = link.a.sent;
    b->polled = true;
    drain(link.b);
    close(link.a);
    ASSERT_GE(link.b.received.size(), promised);
    for (unsigned i = 0; i < link.b.received.size(); ++i) {
        EXPECT_EQ(copy_of(link.b.received[i].data, link.b.received[i].length), pattern(300, i));
    }
}

TEST_F(Closing, OtherLanesCarryOnAndNewOnesSeeNothingOfOldOnes) {
    auto steady = connect();
    for (unsigned round = 0; round < 10; ++round) {
        auto link = connect();
        send(link.a, pattern(200, round));
        EXPECT_EQ(receive(link.b), pattern(200, round));
        for (unsigned i = 0; i < depth / 2; ++i) send(link.a, pattern(200, 99));
        link.a.queue->flush();
        close(link.a);
        close(link.b);
        stream(steady.a, steady.b, depth, [&](unsigned i) { return pattern(50, round + i); });
    }
    EXPECT_FALSE(steady.a.broken() || steady.b.broken());
}

}  // namespace
}  // namespace ulnet::conformance
