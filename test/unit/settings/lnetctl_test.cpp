// lnetctl's YAML, as releases export it and as people edit it.

#include "support/files.hpp"
#include "support/text.hpp"
#include "unit/settings/reading.hpp"

namespace ulnet::test {
namespace {

const std::string one_net = "net:\n- net type: o2ib\n  local NI(s):\n  - interfaces: {0: ib0}\n";

TEST(Nets, TheLayoutBeforeMultiRailHasLndTunablesAmongItsInterfaces) {
    const Config config = read(R"(
net:
    - net: o2ib3
      nid: 203.0.113.77@o2ib3
      status: up
      interfaces:
          0: ibp5s0
          lnd tunables:
              peercredits_hiw: 20
              fmr_cache: 1
      tunables:
          peer_credits: 40
          credits: 1000
          CPT: "[0-1]"
)");
    EXPECT_EQ(interfaces(config),
              Lines{"ibp5s0@o2ib3,peer_credits=40,credits=1000,peer_credits_hiw=20"});
    EXPECT_EQ(ignored(config), "CPT, fmr_cache");
    EXPECT_TRUE(contains(config.to_yaml(), "\n          CPT: \"[0-1]\"\n"));
}

TEST(Nets, AVerboseExportGivesOnlyItsSettings) {
    const Config config = read(R"(
net:
    - net type: lo
      local NI(s):
        - nid: 0@lo
          tunables: {peer_credits: 0, credits: 0}
    - net type: o2ib0
      seq_no: 4
      local NI(s):
        - nid: 203.0.113.9@o2ib
          status: up
          interfaces:
              0: ib2
          statistics: {send_count: 11}
          sent_stats: {put: 1}
          received_stats: {put: 1}
          dropped_stats: {put: 0}
          health stats: {health value: 1000, timeouts: 3}
          udsp info: {net priority: -1}
          tunables:
              peer_credits: 16
              conns_per_peer: 3
          lnd tunables:
          tcp bonding: 0
          dev cpt: -1
statistics: {msgs_alloc: 0}
ping: [{primary nid: 192.0.2.1@o2ib}]
)");
    EXPECT_EQ(interfaces(config), Lines{"ib2@o2ib,peer_credits=16,conns_per_peer=3"});
    EXPECT_EQ(config.warning(), "");
}

TEST(Nets, DashesMayLieInTheKeysColumn) {
    EXPECT_EQ(interfaces(read(R"(---
net:
-     net type: ! "o2ib2"
      local NI(s):
      -     nid: 192.0.2.1@o2ib2
            interfaces:
                  0: ib4
            lnd tunables:
                  timeout: 49
                  tos: 106
...
)")),
              Lines{"ib4@o2ib2,tos=106"});
}

TEST(Nets, RepeatedSectionsAndDocumentsAllCount) {
    const Config config = read(one_net + "    tunables: {credits: 99}\n" + one_net +
                               "---\nnet:\n- net type: o2ib1\n  interfaces: ib0\n");
    EXPECT_EQ(interfaces(config), (Lines{"ib0@o2ib,credits=99", "ib0@o2ib1"}));
}

TEST(Nets, FormsWrittenByHandAreUnderstood) {
    const Config config = read(R"(
net:
  - local NI(s):
      - interfaces:
          - ib0[0,1]
          - "ib1"
        LND tunables: {conns_per_peer: "4", map_on_demand: yes}
        tunables: null
      - interfaces: ib2,ib3
        CPT: [2, 3]
    net type: 'o2ib'
)");
    EXPECT_EQ(interfaces(config),
              (Lines{"ib0@o2ib,conns_per_peer=4", "ib1@o2ib,conns_per_peer=4",
                     "ib2@o2ib,conns_per_peer=4", "ib3@o2ib,conns_per_peer=4"}));
    EXPECT_TRUE(contains(config.to_yaml(), "CPT: \"[0,1]\""));
    EXPECT_TRUE(contains(config.to_yaml(), "CPT: \"[2,3]\""));
}

TEST(Nets, TunablesServeTheirWholeNetAndNoOther) {
    const Config config = read(R"(
net:
  - net type: o2ib1
    interfaces: ib0
  - net type: o2ib
    tunables: {credits: 512}
    local NI(s):
      - interfaces: ib0
        tunables: {peer_credits: 32, service: 988}
      - interfaces: ib1
      - interfaces: ib2
        ulnet: {service: 987}
)");
    EXPECT_EQ(interfaces(config),
              (Lines{"ib0@o2ib1", "ib0@o2ib,peer_credits=32,credits=512,service=988",
                     "ib1@o2ib,peer_credits=32,credits=512,service=988",
                     "ib2@o2ib,peer_credits=32,credits=512"}));
}

TEST(Nets, ANidDecidesTheAddressOnlyWhereNoInterfaceIsNamed) {
    const Config config = read(
        "net:\n- {net type: o2ib, local NI(s): [{nid: 192.0.2.20@o2ib}]}\n"
        "- {net type: shm2, nid: 7@shm2}\n");
    EXPECT_EQ(interfaces(config), (Lines{"192.0.2.20@o2ib", "7@shm2"}));
    EXPECT_TRUE(contains(config.to_yaml(), "0: ib0")) << "lnetctl needs the name";
}

TEST(Nets, ValuesThatAKernelAdjustsAreAdjustedAndNamed) {
    const Config config =
        read(one_net +
             "    tunables: {peer_credits: 256, credits: -1, conns_per_peer: 0}\n"
             "- {net type: o2ib1, interfaces: ib0, tunables: {peer_credits: 4}}\n");
    EXPECT_EQ(interfaces(config), (Lines{"ib0@o2ib,peer_credits=255", "ib0@o2ib1"}));
    EXPECT_EQ(ignored(config),
              "conns_per_peer=0 (1 is used), peer_credits=256 (255 is used), "
              "peer_credits=4 (8 is used)");
}

TEST(Nets, AnchorsAndMergesWork) {
    const Config config = read(R"(
net:
  - {net type: o2ib, interfaces: ib0, tunables: &usual {peer_credits: 32, credits: 512}}
  - {net type: o2ib1, interfaces: ib1, tunables: {credits: 64, <<: *usual}}
)");
    EXPECT_EQ(interfaces(config), (Lines{"ib0@o2ib,peer_credits=32,credits=512",
                                         "ib1@o2ib1,peer_credits=32,credits=64"}));
}

TEST(Nets, AMisspeltKeyIsNamed) {
    EXPECT_EQ(ignored(read(one_net + "    tunables: {peer_credit: 32}\n    tunable: {a: 1}\n")),
              "the unknown key \"tunable\", peer_credit");
}

TEST(Ip2nets, TheFirstRuleThatMatchesGivesANetItsInterfaces) {
    const Config config = read(R"(
ip2nets:
  - net-spec: o2ib
    ip-range: {0: 198.51.100.*}
  - net-spec: o2ib
    ip-range: {0: 192.0.2.0/24}
    tunables: {peer_credits: 16}
  - net-spec: o2ib
    interfaces: {0: eth0}
    ip-range: {0: "*.*.*.*"}
  - net-spec: o2ib1
    interfaces: {0: eth0}
    ip-range: {0: "192.0.2.[20-21]"}
  - net-spec: o2ib2
    interfaces: {0: ib1}
    ip-range: {0: "192.0.2.[1-99/2]"}
)");
    EXPECT_EQ(interfaces(config),
              (Lines{"ib0@o2ib,peer_credits=16", "ib1@o2ib,peer_credits=16", "ib1@o2ib2"}));
    EXPECT_EQ(ignored(config), "ip2nets rules that match no local address");
    EXPECT_TRUE(contains(config.to_yaml(), "net-spec: o2ib1"));
}

TEST(Routes, RangesExpandAndDuplicatesLocalNetsAndThisNodeAreSkipped) {
    const Config config = read(R"(
route:
  - net: tcp1
    gateway: 192.0.2.[18-22/2]@o2ib
    hop: 2
    priority: 5
    state: up
    type: single-hop
  - {net: tcp1, gateway: 192.0.2.18@o2ib, hop: 9}
  - {net: o2ib, gateway: 203.0.113.1@tcp}
  - {net: o2ib5, gateway: 192.0.2.1@o2ib0, hop: -1, health_sensitivity: 1}
)" + one_net);
    EXPECT_EQ(routes(config), (Lines{"tcp1 192.0.2.18@o2ib 2 5", "tcp1 192.0.2.22@o2ib 2 5",
                                     "o2ib5 192.0.2.1@o2ib -1 0"}));
    EXPECT_EQ(ignored(config),
              "routes to the local net o2ib, routes' health_sensitivity, routes through this node");
}

TEST(Routes, ARouteTakesEffectOnceItsGatewaysNetIsServed) {
    Config config = read("route:\n- {net: tcp, gateway: 192.0.2.1@o2ib}\n");
    EXPECT_EQ(routes(config), Lines{});
    EXPECT_EQ(ignored(config), "routes through o2ib");
    ASSERT_TRUE(config.add_interface("ib0@o2ib"));
    EXPECT_EQ(routes(config), Lines{"tcp 192.0.2.1@o2ib -1 0"});
    EXPECT_EQ(config.warning(), "");
}

TEST(Peers, EveryReleasesFormIsRead) {
    const Config config = read(R"(
peer:
    - primary nid: 0@lo
      peer ni:
        - nid: 0@lo
    - primary nid: 192.0.2.2@o2ib
      Multi-Rail: True
      peer state: 137
      peer ni:
        - nid: 203.0.113.2@tcp
          state: NA
          available_tx_credits: 8
          statistics: {send_count: 2}
        - nid: 192.0.2.2@o2ib
    - primary nid: 192.0.2.3@o2ib
      Multi-Rail: false
    - nid: 192.0.2.4@o2ib
      state: NA
      refcount: 1
    - peer ni:
        - nid: 192.0.2.[5-6]@o2ib
)");
    EXPECT_EQ(peers(config),
              (Lines{"multi 192.0.2.2@o2ib 203.0.113.2@tcp", "single 192.0.2.3@o2ib",
                     "multi 192.0.2.4@o2ib", "multi 192.0.2.5@o2ib 192.0.2.6@o2ib"}));
    EXPECT_EQ(config.warning(), "");
}

TEST(Globals, BothSpellingsAreReadAndReadOnlyKeysAreNot) {
    const Config config = read(
        "numa: {range: 20}\nglobal:\n  max_intf: 200\n  discovery: 0\n"
        "  lnd_timeout: 49\n  retry_count: 1\n  idle: poll\n  peers: 99\n");
    EXPECT_TRUE((config.settings().global ==
                 GlobalSettings{
                     .discovery = false, .retry_count = 1, .numa_range = 20, .idle = Idle::poll}));
    EXPECT_EQ(config.settings().limits.peers, 99U);
    EXPECT_EQ(ignored(config), "max_interfaces");
    EXPECT_TRUE(contains(config.to_yaml(), "\n#ulnet|     idle: poll\n"));
}

TEST(Ignored, WhatUlnetCannotServeIsKeptAndNamedOnce) {
    const std::string text = R"(
net:
  - net type: tcp
    local NI(s):
      - nid: 2001:db8::5@tcp
        interfaces: {0: eth0}
        lnd tunables: {conns_per_peer: 0}
route:
  - {net: o2ib9, gateway: 203.0.113.1@tcp}
  - {net: o2ib9, gateway: "2001:db8::1@tcp", state: up}
routing:
  - cpt[0]:
      tiny: {npages: 0, credits: 2048}
  - enable: 1
buffers: {tiny: 2048, large: 1024}
peer:
  - primary nid: 2001:db8::2@tcp
udsp:
  - {idx: 0, src: o2ib, action: {priority: 1}}
)";
    const Config config = read(text + text);
    EXPECT_TRUE(config.settings() == Settings{});
    EXPECT_EQ(ignored(config),
              "the net tcp, routes through tcp, routing, buffers, udsp, "
              "routes through IPv6 NIDs, peers with IPv6 NIDs");
    EXPECT_EQ(config.to_yaml(), read(text).to_yaml());
    for (const auto* kept :
         {"0: eth0", "conns_per_peer: 0", "gateway: 203.0.113.1@tcp", "enable: 1", "db8::1@tcp",
          "db8::2@tcp", "large: 1024", "priority: 1"}) {
        EXPECT_TRUE(contains(config.to_yaml(), kept));
    }
}

TEST(Files, CommentsAloneConfigureNothing) {
    for (const auto* text :
         {"", "\n", "---\n", "# net:\n#   - net type: o2ib\n", "net:\nglobal:\n", "\xef\xbb\xbf"}) {
        const Config config = read(text);
        EXPECT_TRUE(config.settings() == Settings{}) << text;
        EXPECT_EQ(config.warning(), "");
    }
}

TEST(Files, WindowsLineEndsAndItsMarkChangeNothing) {
    for (const auto* name : {"lnet.conf", "modprobe.conf"}) {
        const std::string text = file_text(source_path("config/samples/") + name);
        std::string windows = "\xef\xbb\xbf";
        for (const char c : text) windows += c == '\n' ? "\r\n" : std::string{c};
        EXPECT_EQ(read(windows).to_yaml(), read(text).to_yaml());
    }
}

TEST(BrokenYaml, TheErrorGivesTheLineAndTheCause) {
    expect_errors({
        {"net:\n\t- net type: o2ib\n", "a:2: ", "not tabs"},
        {"net:\n    - net type: o2ib\n  interfaces: ib0\n", "a:3: ", "indentation"},
        {"ip2nets:\n- net-spec: o2ib\n  ip-range:\n    0: *.*.*.*\n", "a:4: ", "in quotes"},
        {"net:\n- net type: \"o2ib\n\n\n", "a:2: ", "quoted scalar"},
        {"\n\nnet: \xff\n", "a:3: ", "not UTF-8"},
        {"# \u00a0\nnet:\n\u00a0 - net type: o2ib\n", "a:3: ", "non-breaking space"},
        {"```yaml\nnet:\n```\n", "a:1: ", "Markdown fence"},
        {"some words\n", "a:1: ", "expected a section"},
        {one_net + "tunables:\n", "a:5: ", "\"tunables\" is not a section"},
        {"net: o2ib\n", "a:1: ", "start with a dash"},
        {"net:\n- interfaces: ib0\n", "a:2: ", "\"net type\""},
        {"net:\n- net type: ib\n", "a:2: ", "\"ib\" is not a net"},
        {"net:\n- net type: o2ib\n", "a:2: ", "needs a name or an address"},
        {"net:\n- net type: o2ib\n  net type: tcp\n", "a:3: ", "given twice"},
        {"net:\n- net type: o2ib\n  nid: 192.0.2.1@o2ib1\n", "a:3: ", "not on this entry's net"},
        {"net:\n- net type: o2ib\n  interfaces: [a/b]\n", "a:3: ", "not an interface's name"},
        {one_net + "    tunables:\n      credits: many\n", "a:6: ", "must be 1 to 1000000"},
        {one_net + "    CPT: all\n", "a:5: ", "not a list of CPTs"},
        {"ip2nets:\n- net-spec: o2ib\n  ip-range: [192.0.2]\n", "a:3: ", "not an address pattern"},
        {"route:\n- net: tcp\n", "a:2: ", "\"gateway\""},
        {"route:\n- net: tcp\n  gateway: 192.0.2.256@o2ib\n", "a:3: ", "not a NID"},
        {"route:\n- net: tcp\n  gateway: 1@shm\n  hop: 0\n", "a:4: ", "must be 1 to 255"},
        {"peer:\n- primary nid: 1@shm\n  Multi-Rail: maybe\n", "a:3: ", "True or False"},
        {"peer:\n- primary nid: 1@shm\n- peer ni: [2@shm, 1@shm]\n", "a:3: ", "to the peer 1@shm"},
        {"global:\n  discovery: 2\n", "a:2: ", "must be on or off"},
        {"global:\n  discovery: [1]\n", "a:2: ", "a single value"},
    });
}

}  // namespace
}  // namespace ulnet::test
