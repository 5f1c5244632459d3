#include <ulnet/nid.hpp>

#include <algorithm>
#include <random>

#include "support/text.hpp"
#include "wire/address.hpp"

namespace ulnet {
namespace {

std::string expanded(std::string_view text) {
    const auto nids = parse_nids(text);
    if (!nids) return nids.error().message;
    std::string all;
    for (const Nid nid : *nids) all += (all.empty() ? "" : " ") + to_string(nid);
    return all;
}

TEST(Nid, ItsValueIsLnets) {
    EXPECT_EQ(parse_nid("192.168.1.1@o2ib")->value, 0x00050000c0a80101U);
    EXPECT_EQ(parse_nid("192.168.1.1@tcp258")->value, 0x00020102c0a80101U);
    EXPECT_EQ(parse_nid("0@lo")->value, 0x0009000000000000U);
}

TEST(Nid, EachSpellingPrintsInOneWay) {
    const std::pair<const char*, const char*> cases[] = {
        {"192.0.2.1@o2ib0", "192.0.2.1@o2ib"},          {"192.0.2.1", "192.0.2.1@tcp"},
        {"192.0.002.010@o2ib01", "192.0.2.10@o2ib1"},   {"0x10@shm7", "16@shm7"},
        {"4294967295@gni65535", "4294967295@gni65535"}, {"5@bxi3f2", "5@bxi3f2"},
    };
    for (const auto& [text, printed] : cases)
        EXPECT_EQ(to_string(parse_nid(text).value()), printed);
    EXPECT_EQ(to_string(any_nid), "<?>");
    EXPECT_EQ(to_string(Nid{0xfffeffffffffffff}), "ffffffff@<65534:65535>");
}

TEST(Nid, WhatIsNotOneIsRefusedWithAnExample) {
    for (const auto* text : {"",
                             "@",
                             "@o2ib",
                             "1@",
                             "1@o2ib",
                             "1.2.3@o2ib",
                             "1.2.3.4.5@o2ib",
                             "1..3.4@o2ib",
                             "1.2.3.256@o2ib",
                             "1.2.3.0x4@o2ib",
                             "1.2.3.-4@o2ib",
                             "1.2.3.4@shm",
                             "-1@shm",
                             "+1@shm",
                             " 1@shm",
                             "1@shm ",
                             "4294967296@shm",
                             "1@shm65536",
                             "1@shm-1",
                             "1@SHM",
                             "1@shm@shm",
                             "0@lo1",
                             "*@shm"}) {
        const auto nid = parse_nid(text);
        ASSERT_FALSE(nid) << text;
        EXPECT_TRUE(test::contains(nid.error().message, "such as"));
    }
}

TEST(Nid, AnyPrintedOneParsesBack) {
    std::mt19937 random{1};
    for (const auto* type : {"o2ib", "shm", "tcp", "gni", "gip", "ptlf", "kfi", "efa", "bxi3f"}) {
        for (int i = 0; i < 200; ++i) {
            const Nid nid = Nid::of(Net::of(parse_net(type)->type(), random()), random());
            ASSERT_EQ(parse_nid(NidText{nid}.c_str()).value(), nid);
        }
    }
}

TEST(Ranges, EveryFormExpandsInOrder) {
    EXPECT_EQ(expanded("192.0.2.[2-6/2,11]@o2ib1"),
              "192.0.2.2@o2ib1 192.0.2.4@o2ib1 192.0.2.6@o2ib1 192.0.2.11@o2ib1");
    EXPECT_EQ(expanded("10.[1-2].0.[7, 5]"), "10.1.0.7@tcp 10.1.0.5@tcp 10.2.0.7@tcp 10.2.0.5@tcp");
    EXPECT_EQ(expanded(" [1,2]@shm,3@shm\t4@shm1 "), "1@shm 2@shm 3@shm 4@shm1");
    EXPECT_EQ(expanded("192.0.2.5/31@o2ib"), "192.0.2.4@o2ib 192.0.2.5@o2ib");
    EXPECT_EQ(expanded("[4294967294-4294967295/9]@shm"), "4294967294@shm");
    EXPECT_EQ(parse_nids("192.0.2.*@o2ib")->size(), 256U);
}

TEST(Ranges, AMalformedOneIsRefused) {
    for (const auto* text : {"", " ,", "[]@shm", "[1,]@shm", "[2-1]@shm", "[1-2/0]@shm", "[1-2@shm",
                             "1-2@shm", "[[1]]@shm", "1.2.3.[1-256]@o2ib", "1.2.3.0/33@o2ib"}) {
        EXPECT_TRUE(test::contains(expanded(text), "is not a")) << text;
    }
}

TEST(Ranges, AMillionNidsAreTheMost) {
    EXPECT_EQ(parse_nids("[1-1000000]@shm")->size(), max_range_nids);
    for (const auto* text :
         {"[0-1000000]@shm", "[1-1000000]@shm 0@shm", "*@shm", "*@o2ib", "0.0.0.0/0@o2ib"}) {
        EXPECT_TRUE(test::contains(expanded(text), "more than 1000000"));
    }
}

TEST(Ranges, APatternMatchesExactlyWhatItExpandsTo) {
    std::mt19937 random{2};
    for (int round = 0; round < 100; ++round) {
        const auto part = [&] {
            const unsigned first = random() % 8, last = first + random() % 8,
                           step = 1 + random() % 3;
            return '[' + std::to_string(first) + '-' + std::to_string(last) + '/' +
                   std::to_string(step) + ",15]";
        };
        const std::string text = "10." + part() + ".0." + part();
        const auto set = wire::AddressSet::parse(text, wire::AddressForm::dotted).value();
        const auto all = set.expand();
        ASSERT_EQ(all.size(), set.size()) << text;
        for (std::uint32_t i = 0; i < 256; ++i) {
            const std::uint32_t address = 10U << 24 | (i / 16) << 16 | i % 16;
            ASSERT_EQ(set.contains(address), std::count(all.begin(), all.end(), address) > 0)
                << text;
        }
    }
}

}  // namespace
}  // namespace ulnet
