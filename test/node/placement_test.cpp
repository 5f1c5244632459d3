#include <unistd.h>

#include <algorithm>
#include <map>

#include <rte_lcore.h>

#include "node/rig.hpp"
#include "runtime/eal/claim.hpp"
#include "runtime/eal/options.hpp"

namespace ulnet::node_test {
namespace {

using runtime::CpuClaim;
using runtime::CpuList;
using runtime::Topology;

/// CPUs 0 to 3 are on NUMA node 0 and 4 to 7 on node 1. Neighbours share a core.
struct Placement : testing::Test {
    Topology machine = must(Topology::load("pack:2 [numa] core:2 pu:2"));
    const CpuList all{0, 1, 2, 3, 4, 5, 6, 7};
    const std::string realm = "ulnet-test" + std::to_string(getpid());

    CpuClaim claim(const CpuList& allowed, int device_node) const {
        return must(CpuClaim::take(machine, allowed, device_node, realm));
    }
};

TEST_F(Placement, ShardsTakeWholeCoresNearTheDeviceThenFarOnesThenSiblings) {
    std::vector<CpuClaim> claims;
    CpuList cpus;
    while (cpus.size() < 5) cpus.push_back(claims.emplace_back(claim(all, 1)).cpu());
    EXPECT_EQ(cpus, (CpuList{4, 6, 2, 0, 5}));
}

TEST_F(Placement, ACpuIsSharedOnlyWhenNoneIsFreeAndEachHolderKnows) {
    const CpuClaim first = claim({3}, -1);
    EXPECT_FALSE(first.shared());
    {
        const CpuClaim second = claim({3}, -1);
        EXPECT_TRUE(first.shared() && second.shared());
    }
    EXPECT_FALSE(first.shared());
}

TEST_F(Placement, ACpuThatTheMachineLacksIsRefusedInEverySpelling) {
    using Words = std::vector<std::string>;
    for (const Words& words :
         {Words{"-l", "0-8"}, {"-l9"}, {"--lcores=0@1,1@(2,8)"}, {"-c", "0x101"}}) {
        EXPECT_EQ(code_of(runtime::EalOptions{words}.check(machine)), Errc::invalid_argument);
    }
    for (const Words& words : {Words{"-l", "0-7"}, {"--lcores=(20-30)@7"}, {"-c", "0xff"}}) {
        EXPECT_EQ(code_of(runtime::EalOptions{words}.check(machine)), Errc::ok);
    }
}

TEST(EalOptions, ADefaultIsLeftOutWhereTheUserHasSpoken) {
    const auto words =
        runtime::EalOptions{{"-l", "3", "-m", "99", "--no-pci", "--no-telemetry"}}.with(
            {.cpus = {0}, .heap_megabytes = 256, .file_prefix = "ours"});
    std::map<std::string, int> options;
    for (const std::string& word : words)
        ++options[word.substr(0, word.find_first_of("=0123456789"))];
    EXPECT_EQ(options["--lcores"] + options["--file-prefix"], 0);
    for (const char* once : {"-l", "-m", "--no-pci", "--no-telemetry", "--no-huge"}) {
        EXPECT_EQ(options[once], 1) << once;
    }
}

/// EAL starts once in a process, so each of these runs in a new one.
struct Launching : testing::Test {
    static void expect_alone(const std::function<void()>& body) {
        GTEST_FLAG_SET(death_test_style, "threadsafe");
        EXPECT_EXIT((body(), std::exit(HasFailure() ? 1 : 0)), testing::ExitedWithCode(0), "");
    }

    const std::string cpu = std::to_string(runtime::thread_cpus().back());
};

TEST_F(Launching, WithNoOptionsOneShardIsPinnedAndTheCallerIsNot) {
    expect_alone([] {
        const CpuList before = runtime::thread_cpus();
        Node node = start_node(1);
        EXPECT_EQ(node.shard_count(), 1U);
        node.call(0, [](Shard&) { EXPECT_EQ(runtime::thread_cpus().size(), 1U); });
        EXPECT_EQ(runtime::thread_cpus(), before);
    });
}

TEST_F(Launching, TheFirstLcoreNamedIsManagementsAndTheRestAreShards) {
    expect_alone([&] {
        Node node = start_node(1, {.eal = {"--lcores", "(0-2)@" + cpu}});
        EXPECT_EQ(node.shard_count(), 2U);
        node.run([](Shard& shard) { EXPECT_EQ(rte_lcore_id(), shard.index() + 1); });
        EXPECT_EQ(node.status().lcores.at(0).lcore, 0U);
        EXPECT_EQ(code_of(Node::start(settings_for(2))), Errc::exhausted);
    });
}

TEST_F(Launching, GivenOneCpuManagementAndAShardShareIt) {
    expect_alone([&] {
        Node node = start_node(1, {.eal = {"-l", cpu}});
        const std::vector<LcoreStatus> lcores = node.status().lcores;
        EXPECT_EQ(lcores.size(), 2U);
        for (const LcoreStatus& lcore : lcores) EXPECT_EQ(lcore.cpus, cpu);
        EXPECT_EQ(code_of(start_node(2).ping(shm_nid(1), patience)), Errc::ok);
    });
}

TEST_F(Launching, ACpuThatIsNotThereIsAnErrorAndTheStartCanBeRepeated) {
    expect_alone([] {
        EXPECT_EQ(code_of(Node::start(settings_for(1), {.eal = {"-l", "0,1000"}})),
                  Errc::invalid_argument);
        EXPECT_EQ(code_of(Node::start(settings_for(1))), Errc::ok);
    });
}

TEST_F(Launching, AnOptionThatEalRefusesIsNamedByThatStartAndByLaterOnes) {
    expect_alone([] {
        for (const Launch& launch : {Launch{.eal = {"--nonsense"}}, Launch{}}) {
            const auto node = Node::start(settings_for(1), launch);
            ASSERT_EQ(code_of(node), Errc::invalid_argument);
            EXPECT_NE(node.error().message.find("--nonsense"), std::string::npos);
        }
    });
}

}  // namespace
}  // namespace ulnet::node_test
