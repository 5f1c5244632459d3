#pragma once

#include "conformance/rig.hpp"
#include "rxe/guest.hpp"

namespace ulnet::conformance {

/// After each test, the kernel holds no more than it did before.
struct RxeRig : Rig {
    void SetUp() override {
        resources = guest::Resources::now();
        Rig::SetUp();
    }
    void TearDown() override {
        Rig::TearDown();
        EXPECT_EQ(guest::Resources::now(), resources);
    }

    void expect_traffic(const Link& link) {
        stream(link.a, link.b, 2 * depth, [](unsigned i) { return pattern(500, i); });
        stream(link.b, link.a, 2 * depth, [](unsigned i) { return pattern(500, i); });
    }
    /// Waits for the next event that is of no channel.
    Event await_news(Side& side) {
        step_until([&] { return !side.news.empty(); }, "news of the device");
        const Event kind = side.news.front();
        side.news.pop_front();
        return kind;
    }
    void shut(std::unique_ptr<Side>& side) {
        for (End& end : side->ends) close(end);
        side.reset();
    }

    guest::Resources resources;
};

inline void expect_words(const Error& error, Errc code, const std::vector<std::string>& words) {
    EXPECT_STREQ(name(error.code), name(code)) << error.message;
    for (const auto& word : words)
        EXPECT_NE(error.message.find(word), std::string::npos) << error.message;
}

}  // namespace ulnet::conformance
