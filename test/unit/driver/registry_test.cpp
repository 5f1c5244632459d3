#include <ulnet/driver.hpp>

#include "support/text.hpp"

namespace ulnet::driver {
namespace {

/// Drivers stay registered, so each test's drivers suit a net of their own.
class Scripted final : public Driver {
public:
    Scripted(std::string name, Net net, int rank, Errc answer)
        : name_{std::move(name)}, net_{net}, rank_{rank}, answer_{answer} {}

    std::string_view name() const override { return name_; }
    int preference(const InterfaceSettings& interface) const override {
        return interface.net == net_ ? rank_ : 0;
    }
    int numa_node(const InterfaceSettings&) const override { return rank_; }
    Result<std::unique_ptr<Device>> open(const DeviceRequest&) override {
        return fail(answer_, name_ + " was asked");
    }

private:
    std::string name_;
    Net net_;
    int rank_;
    Errc answer_;
};

Net net(std::uint16_t number) { return Net::of(NetType::tcp, number); }

Result<> add(const std::string& name, Net net, int rank, Errc answer) {
    return register_driver(std::make_unique<Scripted>(name, net, rank, answer));
}

Error open(Net net, const std::string& driver = "") {
    const auto device = open_device({.interface = {.net = net, .tunables = {.driver = driver}}});
    return device ? Error{Errc::ok, "opened"} : device.error();
}

TEST(Registry, TheBestDriverIsTriedFirstAndTheNextOnlyAfterUnsupported) {
    ASSERT_TRUE(add("worst", net(1), 1, Errc::timed_out));
    ASSERT_TRUE(add("best", net(1), 3, Errc::unsupported));
    ASSERT_TRUE(add("middle", net(1), 2, Errc::address_in_use));
    EXPECT_EQ(open(net(1)).message, "middle was asked");
    EXPECT_EQ(numa_node_of({.net = net(1)}), 3);
}

TEST(Registry, WhenAllDeclineEachGivesItsReason) {
    ASSERT_TRUE(add("first", net(2), 2, Errc::unsupported));
    ASSERT_TRUE(add("second", net(2), 1, Errc::unsupported));
    EXPECT_EQ(open(net(2)).message, "first: first was asked; second: second was asked");
}

TEST(Registry, ANamedDriverIsUsedWhateverItPrefers) {
    ASSERT_TRUE(add("modest", net(3), 0, Errc::no_device));
    EXPECT_EQ(open(net(3), "modest").code, Errc::no_device);
    EXPECT_EQ(open(net(3)).code, Errc::unsupported);
    EXPECT_EQ(numa_node_of({.net = net(3)}), -1);
}

TEST(Registry, AnUnknownNameGetsTheListOfDrivers) {
    const Error error = open(net(4), "nonesuch");
    EXPECT_EQ(error.code, Errc::not_found);
    EXPECT_TRUE(test::contains(error.message, "shm"));
    EXPECT_TRUE(test::contains(error.message, "verbs"));
}

TEST(Registry, ADriverNeedsANameOfItsOwn) {
    EXPECT_EQ(add("shm", net(5), 1, Errc::ok).error().code, Errc::already_exists);
    EXPECT_EQ(add("", net(5), 1, Errc::ok).error().code, Errc::invalid_argument);
    EXPECT_EQ(register_driver(nullptr).error().code, Errc::invalid_argument);
}

}  // namespace
}  // namespace ulnet::driver
