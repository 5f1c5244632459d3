#include <gtest/gtest.h>

#include "perf/outliers.hpp"
#include "perf/parcel.hpp"
#include "perf/roster.hpp"
#include "traffic/slots.hpp"

namespace ulnet::perf {
namespace {

/// Every link of six ranks moves 1,000 messages in a second, unless `messages` says otherwise.
template <class Messages>
std::vector<Outlier> outliers_among_six(Messages messages) {
    Measurement measurement;
    for (unsigned from = 0; from < 6; ++from) {
        for (unsigned to = 0; to < 6; ++to) {
            if (from == to) continue;
            Link& link = measurement.links.emplace_back(Link{rank_name(from), rank_name(to)});
            link.reading.messages = messages(from, to);
            link.reading.elapsed = std::chrono::seconds{1};
        }
    }
    return find_outliers(measurement);
}

TEST(Outliers, AreNotFoundAmongLinksOfSimilarSpeed) {
    EXPECT_TRUE(
        outliers_among_six([](unsigned from, unsigned) { return 900 + 40 * from; }).empty());
}

TEST(Outliers, NameASlowNodeOnceAndThenTheLinksThatItDoesNotExplain) {
    const auto found = outliers_among_six([](unsigned from, unsigned to) {
        return to == 4 ? 500 : from == 1 && to == 2 ? 100 : 1000;
    });
    ASSERT_EQ(found.size(), 2U);
    EXPECT_EQ(std::tie(found[0].from, found[0].to, found[0].share), std::tuple("", "rank 4", 0.5));
    EXPECT_EQ(std::tie(found[1].from, found[1].to), std::tuple("rank 1", "rank 2"));
}

InterfaceSettings seated(const char* spec, unsigned local_size) {
    const HostFacts host{.addresses = {{"eth0", 1}, {"ib0", 0xc0000201}, {"ib0", 0xc0000209}}};
    const Seat seat{.job = "job", .local_rank = 1, .local_size = local_size, .endpoints = 4};
    return take_seat(parse_interface(spec).value(), seat, host).value();
}

TEST(Ranks, TakeAnAddressEachIfTheInterfaceHasEnough) {
    for (const char* spec : {"ib0@o2ib", "192.0.2.1@o2ib"}) {
        EXPECT_EQ(to_string(seated(spec, 2)), "192.0.2.9@o2ib");
        EXPECT_EQ(seated(spec, 2).tunables.service, 987U);
    }
}

TEST(Ranks, OtherwiseTakePortsAndMeetOnlyThoseOnTheSamePort) {
    EXPECT_EQ(seated("ib0@o2ib", 3).tunables.service, 991U);
    const auto site = [](const char* host, const char* nid, unsigned service) {
        return Site{.host = host, .endpoints = {{parse_nid(nid).value(), service}}};
    };
    const std::vector sites{site("a", "192.0.2.1@o2ib", 987), site("a", "192.0.2.1@o2ib", 988),
                            site("b", "192.0.2.2@o2ib", 987), site("b", "192.0.2.2@o2ib", 988)};
    EXPECT_EQ(group_of(1, sites), (std::vector{1U, 3U}));
}

TEST(Parcels, CarryLatenciesAndAnyTextAndAreRefusedIfCutShort) {
    traffic::LiveHistogram latency;
    latency.record(Tick{100});
    latency.record(Tick{5000});
    Measurement sent, received, damaged;
    sent.links.push_back({"rank 1", "", 2, {.latency = latency.read()}});
    sent.links[0].reading.failure = Error{Errc::ok, "a \"b\"\n\\ 3"};
    ASSERT_TRUE(unpack(pack(sent), received));
    EXPECT_EQ(received.links.at(0).reading.latency.buckets, sent.links[0].reading.latency.buckets);
    EXPECT_EQ(received.links[0].reading.failure.value().message, "a \"b\"\n\\ 3");
    EXPECT_FALSE(unpack(pack(sent).substr(0, 40), damaged));
}

TEST(Histogram, GivesPercentilesWithinOnePercent) {
    traffic::LiveHistogram live;
    for (int time = 1; time <= 100'000; ++time) live.record(Tick{time});
    for (const double share : {0.001, 0.5, 0.99, 0.999}) {
        EXPECT_NEAR(live.read().percentile(share), share * 1e5, share * 1e3);
    }
}

TEST(Verifying, FindsAnyWrongByteInOrBesideAPayloadAndAnotherMessagesBytes) {
    constexpr std::ptrdiff_t guard = traffic::Layout::guard_bytes, size = 37;
    std::array<std::byte, size + 2 * guard> memory{};
    const auto payload = std::span{memory}.subspan(guard, size);
    traffic::write_guards(payload);
    traffic::write_pattern(payload, 1, 7);
    EXPECT_FALSE(traffic::find_damage(payload, 1, 7));
    EXPECT_TRUE(traffic::find_damage(payload, 1, 8));
    for (std::ptrdiff_t at = -guard; at < size + guard; ++at) {
        memory[guard + at] ^= std::byte{1};
        EXPECT_EQ(traffic::find_damage(payload, 1, 7), at);
        memory[guard + at] ^= std::byte{1};
    }
}

}  // namespace
}  // namespace ulnet::perf
