#include "support/text.hpp"
#include "unit/settings/reading.hpp"

namespace ulnet::test {
namespace {

TEST(Modprobe, LinesAddUpAndTheLastValueWins) {
    const Config config = read(R"(
# options lnet networks=o2ib9(ib9)
blacklist nouveau
options ksocklnd credits=2560 note='it is not ours
options ko2iblnd peer_credits=16 credits=512 ntx=2048
  options	ko2iblnd peer-credits=64 \
      require_privileged_port  # and a remark
options lnet networks=tcp
options lnet networks="o2ib1(ib0), tcp(eth0)[0]" "forwarding=enabled"
)");
    EXPECT_EQ(interfaces(config),
              Lines{"ib0@o2ib1,peer_credits=64,credits=512,require_privileged_port=on"});
    EXPECT_EQ(ignored(config), "the net tcp, the options of ksocklnd, ntx, forwarding");
    EXPECT_TRUE(contains(config.to_yaml(), "ntx: 2048"));
    EXPECT_TRUE(contains(config.to_yaml(), "forwarding: enabled"));
}

TEST(Modprobe, NetworksTakesEveryForm) {
    const Config config = read(
        "options lnet networks=o2ib,o2ib1(ib1,ib2)[0,1],o2ib2(ib3[2],ib4[3])\n"
        "options ko2iblnd ipif_name=ib7\n");
    EXPECT_EQ(interfaces(config),
              (Lines{"ib7@o2ib", "ib1@o2ib1", "ib2@o2ib1", "ib3@o2ib2", "ib4@o2ib2"}));
    EXPECT_EQ(ignored(config), "CPT");
    EXPECT_EQ(interfaces(read("options lnet networks=o2ib")), Lines{"ib0@o2ib"});
}

TEST(Modprobe, TheDevicesTunablesAndTheGlobalOnesAreKeptApart) {
    const Config config = read(
        "options ko2iblnd retry_count=7 rnr_retry_count=1 service=988 ib_mtu=1024 timeout=9 tos=8\n"
        "options lnet networks=o2ib lnet_retry_count=0 lnet_peer_discovery_disabled=1 \\\n"
        "  lnet_transaction_timeout=30 live_router_check_interval=15\n");
    EXPECT_EQ(interfaces(config), Lines{"ib0@o2ib,tos=8,timeout=9,service=988,retry_count=7,"
                                        "rnr_retry_count=1,ib_mtu=1024"});
    EXPECT_TRUE((config.settings().global == GlobalSettings{.discovery = false,
                                                            .transaction_timeout = 30,
                                                            .retry_count = 0,
                                                            .alive_router_check_interval = 15}));
}

TEST(Modprobe, OneFileServesAWholeSite) {
    const std::string site = R"(options lnet 'ip2nets="o2ib1(ib0) 198.51.100.*; \
    o2ib(ib1) 10.*.*.* 203.0.113.[1-9] # by the Ethernet address; o2ib(ib0) *.*.*.*"' \
    routes="o2ib[1-2] 3 192.0.2.1@o2ib:7 192.0.2.[21-22]@o2ib; [o2ib,tcp] 198.51.100.1@o2ib1"
)";
    const Config config = read(site);
    EXPECT_EQ(interfaces(config), Lines{"ib1@o2ib"});
    EXPECT_EQ(routes(config), (Lines{"o2ib1 192.0.2.1@o2ib 3 7", "o2ib1 192.0.2.22@o2ib 3 0",
                                     "o2ib2 192.0.2.1@o2ib 3 7", "o2ib2 192.0.2.22@o2ib 3 0"}));
    EXPECT_FALSE(contains(config.to_yaml(), "198.51.100.1@o2ib1"));

    const Config other = read(site, {.addresses = {{"ib0", 0xc6336409}}});
    EXPECT_EQ(interfaces(other), (Lines{"ib0@o2ib1", "ib0@o2ib"}));
    EXPECT_EQ(routes(other).back(), "tcp 198.51.100.1@o2ib1 -1 0");
}

TEST(Modprobe, OmniPathOptionsApplyOnlyWithSuchADevice) {
    const std::string text =
        "alias ko2iblnd-opa ko2iblnd\noptions ko2iblnd-opa peer_credits=96\n"
        "install ko2iblnd /usr/sbin/probe\n";
    EXPECT_EQ(read(text).defaults().peer_credits, 8U);
    EXPECT_EQ(ignored(read(text)), "the options of ko2iblnd-opa");
    for (const auto* device : {"hfi1_0", "qib0"}) {
        EXPECT_EQ(read(text, {.rdma_devices = {"mlx5_0", device}}).defaults().peer_credits, 96U);
    }
}

TEST(Modprobe, OptionsAreDefaultsForOtherFilesInAnyOrderAndForLaterInterfaces) {
    const std::string options =
        "options ko2iblnd peer_credits=32 credits=64\n"
        "options lnet lnet_retry_count=5\n";
    const std::string yaml =
        "net: [{net type: o2ib, interfaces: ib0, tunables: {credits: 256}}]\n"
        "global: {retry_count: 1}\n";
    Config config = read_all({yaml, options});
    EXPECT_EQ(config.to_yaml(), read_all({options, yaml}).to_yaml());
    EXPECT_EQ(config.settings().global.retry_count, 1U);
    ASSERT_TRUE(config.add_interface("ib1@o2ib1"));
    EXPECT_EQ(interfaces(config),
              (Lines{"ib0@o2ib,peer_credits=32", "ib1@o2ib1,peer_credits=32,credits=64"}));
}

TEST(Modprobe, TheErrorGivesTheLineAndTheCause) {
    expect_errors({
        {"options lnet networks=\"o2ib(ib0)\n", "a:1: ", "not closed"},
        {"options lnet networks=o2ib\n routes=x\n", "a:2: ", "not a modprobe directive"},
        {"options networks=o2ib\n", "a:1: ", "needs a module"},
        {"options lnet networks=\xe2\x80\x9co2ib\xe2\x80\x9d\n", "a:1: ", "curly quotes"},
        {"options lnet networks=o2ib(ib0), tcp(eth0)\n", "a:1: ", "in double quotes"},
        {"options ko2iblnd credits = 8\n", "a:1: ", "no spaces"},
        {"#\noptions ko2iblnd credits=8 \\\n ib_mtu=1500\n", "a:3: ", "2048 or 4096"},
        {"options lnet networks=o2ib(ib0\n", "a:1: ", "lacks a `)`"},
        {"options lnet networks=\"o2ib(ib0) tcp\"\n", "a:1: ", "a comma"},
        {"options lnet networks=o2ib\noptions lnet ip2nets=\"o2ib *\"\n", "a:2: ", "not both"},
        {"options lnet ip2nets=o2ib\n", "a:1: ", "needs an address pattern"},
        {"options lnet routes=\"tcp 1\"\n", "a:1: ", "needs a gateway"},
        {"options lnet routes=\"tcp[0-9999] 1@shm\"\n", "a:1: ", "up to 1024 nets"},
        {"options lnet routes=\"tcp 1@shm:first\"\n", "a:1: ", "priority must be"},
        {"options lnet lnet_peer_discovery_disabled=2\n", "a:1: ", "0 or 1"},
    });
}

}  // namespace
}  // namespace ulnet::test
