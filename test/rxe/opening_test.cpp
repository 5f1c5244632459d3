// What a user is told when a device cannot be opened, and what the tunables do.

#include <map>

#include "rdmacm/lane_core.hpp"
#include "rxe/rig.hpp"

namespace ulnet::conformance {
namespace {

Result<> try_to_open(const std::string& spec) {
    const auto heap = must(driver::SharedHeap::create(16 * mebibyte));
    const auto device = driver::open_device({must(parse_interface(spec)), 1, heap.get()});
    if (!device) return fail(device.error());
    return {};
}

void expect_refusal(const std::string& spec, Errc code, const std::vector<std::string>& words) {
    const auto opened = try_to_open(spec);
    ASSERT_FALSE(opened) << spec;
    expect_words(opened.error(), code, words);
}

TEST(Opening, AMissingAddressOrInterfaceListsThoseThereAre) {
    expect_refusal("192.0.2.77@o2ib", Errc::no_device,
                   {"192.0.2.77 is not an address of this host", "eth0 (192.0.2.1)"});
    expect_refusal("ib7@o2ib", Errc::no_device, {"no network interface ib7", "eth0 (192.0.2.1)"});
}

TEST(Opening, AnInterfaceWithoutAnAddressOrADeviceSaysHowToGetOne) {
    guest::run("ip link add plain0 up type dummy");
    expect_refusal("plain0@o2ib", Errc::no_device,
                   {"plain0 has no IPv4 address", "ip address add"});
    guest::run("ip address add 203.0.113.1/24 dev plain0");
    expect_refusal("plain0@o2ib", Errc::no_device,
                   {"has no RDMA device", "type rxe netdev plain0"});
    guest::run("ip link set plain0 down");
    expect_refusal("plain0@o2ib", Errc::interface_down, {"is down", "ip link set plain0 up"});
    guest::run("ip link delete plain0");
    expect_refusal("lo@o2ib", Errc::no_device, {"lo (127.0.0.1) has no RDMA device"});
}

TEST(Opening, ATakenPortSuggestsASecondAddressWhichThenWorks) {
    const Side holder{must(parse_interface("eth0@o2ib"))};
    expect_refusal("192.0.2.1@o2ib", Errc::address_in_use,
                   {"port 987 of 192.0.2.1 is taken", "second address", "dev eth0"});
    EXPECT_TRUE(try_to_open("192.0.2.2@o2ib"));
}

TEST(Opening, APrivilegedPortNamesTheCapabilityAndTheAlternative) {
    const guest::Unprivileged user;
    expect_refusal("192.0.2.1@o2ib", Errc::permission_denied,
                   {"port 987", "cap_net_bind_service", "service=PORT"});
    EXPECT_TRUE(try_to_open("192.0.2.1@o2ib,service=9870"));
}

TEST(Opening, Case26_TooLowAMemlockLimitGivesTheLimitTheNeedAndTheRemedy) {
    const guest::Unprivileged user;
    const std::string spec = "192.0.2.1@o2ib,service=9870";
    for (const unsigned limit : {0, 64}) {
        guest::Unprivileged::limit_locked_memory(limit * rlim_t{1024});
        expect_refusal(spec, Errc::memory_lock_limit,
                       {"memory is " + std::to_string(limit) + " KiB", "at least 256 KiB is needed",
                        "ulimit -l"});
    }
    guest::Unprivileged::limit_locked_memory(256 * rlim_t{1024});
    EXPECT_TRUE(try_to_open(spec));
}

struct Tuning : RxeRig {
    static std::array<ibv_qp_attr, 2> attributes_of(const Link& link) {
        std::array<ibv_qp_attr, 2> both{};
        for (const End* end : {&link.a, &link.b}) {
            ibv_qp_init_attr made{};
            EXPECT_EQ(ibv_query_qp(static_cast<driver::rdmacm::LaneCore*>(end->lane)->qp(),
                                   &both.at(end == &link.b),
                                   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_RETRY_CNT |
                                       IBV_QP_RNR_RETRY | IBV_QP_ACCESS_FLAGS,
                                   &made),
                      0);
        }
        return both;
    }
};

TEST_F(Tuning, TheDefaultsAreTheKernels) {
    const auto link = connect();
    EXPECT_TRUE(link.b.find(Event::request)->privileged_source);
    for (const ibv_qp_attr& qp : attributes_of(link)) {
        EXPECT_EQ(qp.path_mtu, IBV_MTU_4096);
        EXPECT_EQ(qp.retry_cnt, 5);
        EXPECT_EQ(qp.rnr_retry, 6);
        EXPECT_EQ(qp.qp_access_flags, unsigned{IBV_ACCESS_REMOTE_WRITE});
    }
}

TEST_F(Tuning, TheDiallersMtuTypeOfServiceAndRetriesReachBothEnds) {
    Tunables& tunables = a->interface.tunables;
    tunables.ib_mtu = 1024;
    tunables.tos = 104;
    tunables.retry_count = 3;
    tunables.rnr_retry_count = 2;
    tunables.use_privileged_port = false;
    const auto link = connect();
    EXPECT_FALSE(link.b.find(Event::request)->privileged_source);
    for (const ibv_qp_attr& qp : attributes_of(link)) {
        EXPECT_EQ(qp.path_mtu, IBV_MTU_1024);
        EXPECT_EQ(qp.ah_attr.grh.traffic_class, 104);
        EXPECT_EQ(qp.retry_cnt, 3);
    }
    // Each side tells the other how patient to be with it.
    EXPECT_EQ(attributes_of(link)[1].rnr_retry, 2);
    stream(link.a, link.b, depth, [](unsigned i) { return pattern(driver::frame_size, i); });
    stream(link.b, link.a, depth, [](unsigned i) { return pattern(driver::frame_size, i); });
}

TEST_F(Tuning, ADeviceGivesItsRateMtuGidAndCounters) {
    const auto describe = [&] {
        InterfaceStatus status;
        a->device->describe(status);
        return status;
    };
    const auto packets = [&] {
        const auto counters = describe().device_counters;
        return std::map{counters.begin(), counters.end()}.at("sent_pkts");
    };
    const InterfaceStatus status = describe();
    EXPECT_EQ(status.driver, "verbs");
    EXPECT_EQ(status.device, "rxe0");
    EXPECT_EQ(status.gid, "::ffff:192.0.2.1");
    EXPECT_EQ(status.mtu, 4096U);
    EXPECT_GE(status.bits_per_second, 1'000'000'000U);
    const std::uint64_t before = packets();
    expect_traffic(connect());
    step_until([&] { return packets() >= before + 4 * depth; }, "the counter to move");
}

TEST_F(Tuning, AnAddressThatNobodyHasIsUnreachable) {
    guest::run("ip link set eth0 arp on");
    End& caller = resolve(*a, b->interface, must(parse_nid("192.0.2.77@o2ib")).address());
    EXPECT_EQ(await(caller, Event::failed).error, Errc::unreachable);
    guest::run("ip link set eth0 arp off");
}

}  // namespace
}  // namespace ulnet::conformance
