#include <ulnet/settings.hpp>

#include "settings/tunables.hpp"
#include "support/text.hpp"

namespace ulnet::test {
namespace {

Nid nid(std::string_view text) { return parse_nid(text).value(); }

template <class T>
std::string error_of(const Result<T>& result) {
    return result ? "no error" : result.error().message;
}

template <class Owner>
void expect_exact_ranges() {
    for (const auto& tunable : settings::table<Owner>()) {
        SCOPED_TRACE(tunable.name);
        const std::string low = std::to_string(tunable.min), high = std::to_string(tunable.max);
        Owner owner;
        EXPECT_TRUE(set_tunable(owner, tunable.name, tunable.get(owner)));
        EXPECT_TRUE(contains(error_of(set_tunable(owner, tunable.name, "1 2")), tunable.range()));
        if (tunable.range().find(" to " + high) == low.size()) {
            for (const auto& bad :
                 {std::to_string(tunable.min - 1), std::to_string(tunable.max + 1),
                  std::string{"18446744073709551617"}, std::string{}}) {
                EXPECT_FALSE(set_tunable(owner, tunable.name, bad)) << bad;
            }
        }
        EXPECT_TRUE(owner == Owner{});
        auto good = tunable.choices();
        if (good.empty()) good = {low, high};
        for (const auto& value : good) {
            EXPECT_TRUE(set_tunable(owner, tunable.name, value));
            EXPECT_EQ(get_tunable(owner, tunable.name).value(), value);
        }
        // No two names share a field.
        for (const auto& other : settings::table<Owner>()) {
            EXPECT_TRUE(&other == &tunable || other.get(owner) == other.get({})) << other.name;
        }
    }
}

TEST(Tunables, EachTakesItsWholeRangeAndNothingElse) {
    expect_exact_ranges<Tunables>();
    expect_exact_ranges<GlobalSettings>();
    expect_exact_ranges<Limits>();
}

TEST(Tunables, TheKernelsSpellingsWorkToo) {
    Tunables tunables;
    EXPECT_TRUE(set_tunable(tunables, "peercredits_hiw", "0x10"));
    EXPECT_TRUE(set_tunable(tunables, "use_privileged_port", "N"));
    EXPECT_TRUE((tunables == Tunables{.peer_credits_hiw = 16, .use_privileged_port = false}));
}

TEST(Tunables, AnUnknownNameGetsTheList) {
    Tunables tunables;
    const auto set = set_tunable(tunables, "depth", "8");
    EXPECT_EQ(set.error().code, Errc::not_found);
    EXPECT_TRUE(contains(set.error().message, "peer_credits, credits"));
    EXPECT_FALSE(get_tunable(tunables, ""));
}

TEST(InterfaceSpec, ItIsANidOrANameAndThenArguments) {
    const Net o2ib1 = Net::of(NetType::o2ib, 1);
    EXPECT_TRUE(
        (parse_interface("ib0.8001@o2ib1, peer_credits = 32,driver=verbs,").value() ==
         InterfaceSettings{o2ib1, "ib0.8001", {}, {.peer_credits = 32, .driver = "verbs"}}));
    EXPECT_TRUE((parse_interface("192.0.2.1@o2ib1", {.credits = 9}).value() ==
                 InterfaceSettings{o2ib1, "", 0xc0000201, {.credits = 9}}));
}

TEST(InterfaceSpec, EachMistakeHasItsOwnMessage) {
    const std::pair<const char*, const char*> cases[] = {
        {"", "not an interface"},
        {"ib0", "not an interface"},
        {"@o2ib", "not an interface"},
        {"ib0@ib", "not a net"},
        {"192.0.2@o2ib", "IPv4 address"},
        {"192.0.2.[1-2]@o2ib", "not a NID"},
        {"ib0@shm", "shm takes a number"},
        {"eth0@tcp", "serves o2ib and shm"},
        {"0@lo", "loopback"},
        {"a-name-of-16-bytes@o2ib", "up to 15 characters"},
        {"1@shm,fast", "key=value"},
        {"1@shm,peer_credits=7", "8 to 255"},
        {"1@shm,domain=a/b", "letters, digits"},
    };
    for (const auto& [spec, cause] : cases) {
        EXPECT_TRUE(contains(error_of(parse_interface(spec)), cause));
    }
}

TEST(Validation, ItFindsEachKindOfFault) {
    const Settings good{.interfaces = {parse_interface("1@shm").value()},
                        .routes = {{Net::of(NetType::tcp), nid("2@shm")}},
                        .peers = {{{nid("3@shm"), nid("3@shm1")}}}};
    ASSERT_TRUE(validate(good));
    const std::pair<void (*)(Settings&), const char*> cases[] = {
        {[](Settings& s) { s.interfaces.push_back(s.interfaces[0]); }, "1@shm is given twice"},
        {[](Settings& s) { s.interfaces.resize(17); }, "the most is 16"},
        {[](Settings& s) { s.interfaces[0].tunables.ib_mtu = 1500; }, "ib_mtu must be"},
        {[](Settings& s) { s.routes.push_back(s.routes[0]); }, "2@shm is given twice"},
        {[](Settings& s) { s.routes.resize(1025); }, "the most is 1024"},
        {[](Settings& s) { s.routes[0].hops = 0; }, "hop must be"},
        {[](Settings& s) { s.routes[0].gateway = any_nid; }, "cannot be a gateway"},
        {[](Settings& s) { s.routes[0].net = Net::of(NetType::shm); }, "cannot lead to shm"},
        {[](Settings& s) { s.peers.push_back({{nid("3@shm1")}}); }, "two peers"},
        {[](Settings& s) { s.peers[0].nids[1] = nid("3@shm"); }, "lists 3@shm twice"},
        {[](Settings& s) { s.peers[0].nids[1] = loopback_nid; }, "cannot be a peer's NID"},
        {[](Settings& s) { s.peers[0].nids.clear(); }, "at least one NID"},
        {[](Settings& s) { s.peers[0].nids.resize(33); }, "the most is 32"},
        {[](Settings& s) { s.global.transaction_timeout = 0; }, "transaction_timeout must be"},
        {[](Settings& s) { s.limits.heap_bytes = ~std::size_t{0}; }, "heap_bytes must be"},
    };
    for (const auto& [spoil, cause] : cases) {
        Settings settings = good;
        spoil(settings);
        EXPECT_TRUE(contains(error_of(validate(settings)), cause));
    }
}

}  // namespace
}  // namespace ulnet::test
