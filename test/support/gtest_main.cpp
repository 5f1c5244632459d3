// The main() of every test program that needs DPDK's rings, pools or hash tables.

#include <gtest/gtest.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <sched.h>

#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

namespace {

bool start_eal(const char* program) {
    // The heap's pages cost nothing until they are touched.
    std::vector<std::string> options{
        program,          "--no-huge", "--no-pci", "--no-shconf",
        "--no-telemetry", "-m",        "1024",     "--log-level=lib.eal:warning",
    };
    std::vector<char*> arguments;
    arguments.reserve(options.size());
    for (auto& option : options) arguments.push_back(option.data());

    // EAL pins this thread to one CPU, which every thread and child of a test would inherit.
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 &&
           rte_eal_init(static_cast<int>(arguments.size()), arguments.data()) >= 0 &&
           sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

}  // namespace

int main(int argc, char** argv) {
    // EAL's heap is a shared mapping, so a child that only forked would write into ours.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    testing::InitGoogleTest(&argc, argv);
    if (!start_eal(argv[0])) {
        std::cerr << "cannot start EAL: " << rte_strerror(rte_errno) << '\n';
        return EXIT_FAILURE;
    }
    return RUN_ALL_TESTS();
}
