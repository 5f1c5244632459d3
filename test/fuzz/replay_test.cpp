// Every target on its seeds and on a fixed series of changes to them. It needs no fuzzing engine.

#include <gtest/gtest.h>

#include <random>

#include "fuzz/target.hpp"

namespace ulnet::fuzz {
namespace {

void mutate(Bytes& bytes, std::mt19937& random) {
    const auto at = bytes.begin() + static_cast<std::ptrdiff_t>(random() % bytes.size());
    const auto any = static_cast<std::byte>(random());
    switch (random() % 8) {
        case 0:
            bytes.erase(at + 1, bytes.end());
            break;
        case 1:
            bytes.insert(at, any);
            break;
        case 2:
            *at = std::byte{0xff};
            break;
        case 3:
            *at = std::byte{0};
            break;
        case 4:
            *at ^= std::byte{1} << random() % 8;
            break;
        default:
            *at = any;
    }
}

class Fuzz : public testing::TestWithParam<const Target*> {};

TEST_P(Fuzz, NoSeedOrVariantOfOneBreaksAPromise) {
    const Target& target = *GetParam();
    const std::vector<Bytes> seeds = target.seeds();
    ASSERT_FALSE(seeds.empty());
    std::mt19937 random{1};
    for (unsigned run = 0; run < target.quick_runs; ++run) {
        Bytes input = seeds[run % seeds.size()];
        for (unsigned changes = run < seeds.size() ? 0 : 1 + random() % 8; changes > 0; --changes) {
            mutate(input, random);
        }
        // A copy has no spare capacity to hide an overrun from the sanitizer.
        target.run(Bytes{input});
    }
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzz, testing::ValuesIn(targets),
                         [](const auto& info) { return info.param->name; });

}  // namespace
}  // namespace ulnet::fuzz

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
