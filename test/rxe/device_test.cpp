// Devices, links and addresses that come and go.

#include "rxe/rig.hpp"

namespace ulnet::conformance {
namespace {

using guest::rails;

struct Devices : RxeRig {
    /// librdmacm keeps every device open that it has used, which is no leak of a test's.
    static void SetUpTestSuite() { const Side spare{must(parse_interface("eth1@o2ib"))}; }

    void TearDown() override {
        for (auto* side : {&a, &b}) {
            if (*side) shut(*side);
        }
        for (const auto& rail : rails) rail.restore();
        RxeRig::TearDown();
    }

    /// As management does, it tries until the device is there.
    std::unique_ptr<Side> reopen(const InterfaceSettings& interface) {
        std::unique_ptr<Side> side;
        step_until(
            [&] {
                try {
                    side = std::make_unique<Side>(interface);
                } catch (const std::runtime_error&) {
                    return false;
                }
                return true;
            },
            "a device to open");
        return side;
    }
};

TEST_F(Devices, Case22_ARemovedDeviceIsLetGoOfAndCanBeAddedBack) {
    for (int round = 0; round < 2; ++round) {
        auto link = connect();
        driver::Grant granted;
        grant(link.b, b->memory(Bytes(5000)), granted);
        for (unsigned i = 0; i < depth; ++i) send(link.a, pattern(1000, i));

        auto removal = guest::start("rdma link delete rxe0");
        EXPECT_EQ(await_news(*a), Event::removed);
        EXPECT_EQ(await_news(*b), Event::removed);
        shut(a);
        shut(b);
        step_until([&] { return guest::finished(removal); }, "the removal to finish");
        removal.get();
        EXPECT_THROW(Side{options().a}, std::runtime_error);

        rails[0].restore();
        a = reopen(options().a);
        b = reopen(options().b);
    }
    expect_traffic(connect());
}

TEST_F(Devices, Case23_EveryKindOfFlapIsReportedAtOnceAndLeavesNothingBehind) {
    const std::pair<const char*, const char*> flaps[] = {
        {"ip link set eth0 carrier off", "ip link set eth0 carrier on"},
        {"ip link set eth0 mode dormant state dormant", "ip link set eth0 mode default state up"},
        {"ip link set eth0 down", "ip link set eth0 up"},
    };
    for (int round = 0; round < 2; ++round) {
        for (const auto& [down, up] : flaps) {
            SCOPED_TRACE(down);
            auto link = connect();
            expect_traffic(link);
            guest::run(down);
            EXPECT_EQ(await_news(*a), Event::link_down);
            EXPECT_EQ(await_news(*b), Event::link_down);
            EXPECT_EQ(a->device->resolve(b->device->address()).error().code, Errc::interface_down);
            close(link.a);
            guest::run(up);
            EXPECT_EQ(await_news(*a), Event::link_up);
            EXPECT_EQ(await_news(*b), Event::link_up);
            // The other end hears of a close that happened while the link was down.
            await(link.b, Event::failed);
            close(link.b);
        }
    }
    expect_traffic(connect());
    EXPECT_TRUE(a->news.empty() && b->news.empty());
}

TEST_F(Devices, Case23_ADeviceOpenedWithoutACarrierStartsDown) {
    b.reset();
    guest::run("ip link set eth0 carrier off");
    EXPECT_EQ(await_news(*a), Event::link_down);
    b = std::make_unique<Side>(options().b);
    EXPECT_EQ(await_news(*b), Event::link_down);
}

TEST_F(Devices, Case24_AnInterfaceIsDownWhileItsAddressIsMissing) {
    auto link = connect();
    guest::run("ip address delete 192.0.2.2/24 dev eth0");
    EXPECT_EQ(await_news(*b), Event::link_down);
    close(link.b);
    guest::run("ip address add 192.0.2.2/24 dev eth0");
    EXPECT_EQ(await_news(*b), Event::link_up);
    expect_traffic(connect());
    EXPECT_TRUE(a->news.empty());
}

TEST_F(Devices, Case24_AnAddressThatMovesIsReopenedOnItsNewDevice) {
    expect_traffic(connect());
    guest::run(
        "ip address flush dev eth0; for n in 1 2; do ip address add 192.0.2.$n/24 dev eth1; done");
    for (auto* side : {&a, &b}) {
        Event news = await_news(**side);
        if (news == Event::link_down) news = await_news(**side);
        EXPECT_EQ(news, Event::removed);
        shut(*side);
    }
    a = reopen(options().a);
    b = reopen(options().b);
    InterfaceStatus status;
    b->device->describe(status);
    EXPECT_EQ(status.device, "rxe1");
    expect_traffic(connect());
}

}  // namespace
}  // namespace ulnet::conformance
