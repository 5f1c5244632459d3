#include <gtest/gtest.h>
#include <rte_lcore.h>
#include <rte_mempool.h>
#include <sched.h>

namespace {

TEST(Eal, HasTheRingMempoolDriverLinkedIn) {
    rte_mempool* pool = rte_mempool_create("linked", 63, 64, 0, 0, nullptr, nullptr, nullptr,
                                           nullptr, SOCKET_ID_ANY, 0);
    ASSERT_NE(pool, nullptr);
    EXPECT_EQ(rte_mempool_avail_count(pool), 63U);
    rte_mempool_free(pool);
}

TEST(Eal, LeavesTestsEveryCpuOfTheProcess) {
    cpu_set_t cpus;
    ASSERT_EQ(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    EXPECT_EQ(static_cast<unsigned>(CPU_COUNT(&cpus)), rte_lcore_count());
}

}  // namespace
