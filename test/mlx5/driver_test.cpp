// What the conformance suite cannot ask of every driver.

#include <gtest/gtest.h>
#include <infiniband/mlx5dv.h>

#include "mlx5/model/model.hpp"
#include "mlx5/on_model.hpp"
#include "rdmacm/lane_core.hpp"

namespace ulnet::conformance {
namespace {

using model::Defect;

class Mlx5Choice : public testing::Test {
protected:
    void TearDown() override {
        model::set_defect(Defect::none);
        model::use_ethernet(false);
        EXPECT_EQ(model::census().live_objects, 0U);
    }

    /// The name of the driver that opens the model's port, or else the error.
    std::string open(const std::string& arguments = "") {
        testing::internal::CaptureStderr();
        const auto device = driver::open_device(
            {must(parse_interface("127.0.0.1@o2ib" + arguments)), 1, heap_.get()});
        log = testing::internal::GetCapturedStderr();
        if (!device) return device.error().message;
        InterfaceStatus status{};
        (*device)->describe(status);
        return status.driver;
    }

    void expect_fallback(Defect defect, const std::string& reason) {
        model::set_defect(defect);
        EXPECT_EQ(open(), "verbs");
        EXPECT_NE(log.find("using the verbs driver (mlx5: mlx5_0 " + reason), log.npos) << log;
    }

    std::string log;

private:
    std::unique_ptr<driver::SharedHeap> heap_ = must(driver::SharedHeap::create(64 * mebibyte));
};

TEST_F(Mlx5Choice, ASoundAdapterGetsMlx5AfterEveryKindOfRequestHasBeenTried) {
    const model::Census before = model::census();
    EXPECT_EQ(open(), "mlx5");
    EXPECT_EQ(log, "");
    const model::Census after = model::census();
    for (const auto kind : {&model::Census::sends, &model::Census::writes, &model::Census::binds,
                            &model::Census::invalidations, &model::Census::scattered_to_cqe}) {
        EXPECT_GT(after.*kind, before.*kind);
    }
}

TEST_F(Mlx5Choice, TheSelfCheckFindsItsOwnAddressOnRoce) {
    model::use_ethernet(true);
    EXPECT_EQ(open(), "mlx5") << log;
}

TEST_F(Mlx5Choice, GarbledInlineDataLeadsToVerbs) {
    expect_fallback(Defect::garbles_inline_data,
                    "failed the self-check: a send of length 1 arrived changed");
}

TEST_F(Mlx5Choice, AMisplacedWriteLeadsToVerbs) {
    expect_fallback(Defect::misplaces_writes,
                    "failed the self-check: a write through a window arrived changed");
}

TEST_F(Mlx5Choice, ARevocationWithNoEffectLeadsToVerbs) {
    expect_fallback(Defect::ignores_invalidation,
                    "failed the self-check: a write through a revoked window was let in");
}

TEST_F(Mlx5Choice, AQueueThatWouldSleepForEverLeadsToVerbs) {
    expect_fallback(Defect::never_notifies,
                    "failed the self-check: a send completed without waking an armed queue");
}

TEST_F(Mlx5Choice, AnAdapterWithoutWindowsGetsVerbs) {
    expect_fallback(Defect::no_windows, "has no type 2 memory windows");
}

TEST_F(Mlx5Choice, APortThatIsDownCannotBeCheckedAndGetsVerbs) {
    expect_fallback(Defect::port_down, "failed the self-check: the port is down");
}

TEST_F(Mlx5Choice, NamingVerbsSkipsTheSelfCheck) {
    const std::uint64_t sends = model::census().sends;
    EXPECT_EQ(open(",driver=verbs"), "verbs");
    EXPECT_EQ(model::census().sends, sends);
}

TEST_F(Mlx5Choice, NamingMlx5MakesAFailedSelfCheckAnError) {
    EXPECT_EQ(open(",driver=mlx5"), "mlx5");
    model::set_defect(Defect::ignores_invalidation);
    EXPECT_EQ(open(",driver=mlx5"),
              "mlx5: mlx5_0 failed the self-check: a write through a revoked window was let in");
}

class Mlx5Lanes : public Rig {
protected:
    void SetUp() override {
        use_model("mlx5");
        Rig::SetUp();
    }

    static ibv_qp& qp_of(const End& end) {
        return *static_cast<driver::rdmacm::LaneCore*>(end.lane)->qp();
    }
    static std::uint32_t qp_number(const End& end) { return qp_of(end).qp_num; }

    void exchange(Link link) {
        const auto frame = [&](unsigned n) { return pattern(1 + 7 * n, qp_number(link.a)); };
        stream(link.a, link.b, 50, frame);
        stream(link.b, link.a, 50, frame);
    }
};

TEST_F(Mlx5Lanes, ALoneSmallFrameGoesByBlueFlameAndABurstRingsOnce) {
    const Link link = connect();
    const model::Stepped stepped;
    for (const unsigned burst : {1, 5}) {
        const std::uint64_t before = model::census().blueflame_posts;
        model::watch_doorbell(qp_number(link.a));
        for (unsigned n = 0; n < burst; ++n)
            EXPECT_EQ(try_send(link.a, pattern(104, n)), Posted::ok);
        link.a.queue->flush();
        model::step();
        EXPECT_EQ(model::census().blueflame_posts - before, burst == 1 ? 1U : 0U);
        EXPECT_EQ(a->poll(), 1U) << "only the last is signalled";
        for (unsigned n = 0; n < burst; ++n) EXPECT_EQ(receive(link.b), pattern(104, n));
    }
}

TEST_F(Mlx5Lanes, AnErrorOfAnySyndromeFailsItsLaneAndNoOther) {
    const Link bystander = connect();
    for (std::uint8_t syndrome = 1; syndrome <= MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR; ++syndrome) {
        const Link link = connect();
        model::fail_next_request(qp_number(link.a), syndrome);
        for (unsigned n = 0; n < 3; ++n) send(link.a, pattern(8, n));
        step_until([&] { return link.a.failure != Errc::ok; }, "the lane to fail");
        EXPECT_EQ(link.a.sent, 0U);
        close(link.a);
        close(link.b);
    }
    exchange(bystander);
}

TEST_F(Mlx5Lanes, QpsWhoseNumbersDifferOnlyInHighBitsAreKeptApart) {
    std::vector<Link> links;
    for (const std::uint32_t number : {0x000123, 0x800123, 0xfff123, 0x010123}) {
        model::number_next_qp(number);
        links.push_back(connect());
        ASSERT_EQ(qp_number(links.back().a), number);
    }
    for (const std::size_t closed : {1, 0, 1}) {
        for (const Link link : links) exchange(link);
        close(links[closed].a);
        std::vector<Link> rest;
        for (const Link link : links) {
            if (link.a.channel) rest.push_back(link);
        }
        links = std::move(rest);
    }
    exchange(links.at(0));
}

TEST_F(Mlx5Lanes, ALaneIsNotFailedByEntriesThatAnEarlierQpOfItsNumberLeftBehind) {
    End& abandoned = resolve(*a, b->interface, b->device->address());
    await(abandoned, Event::resolved);
    abandoned.lane = must(abandoned.channel->create(0, depth));
    const std::uint32_t number = qp_number(abandoned);
    // Its receives are flushed into a CQ that nobody polls yet.
    ASSERT_TRUE(driver::rdmacm::change_state(qp_of(abandoned), IBV_QPS_ERR));
    abandoned.channel.reset();

    const Link link = connect();
    ASSERT_EQ(qp_number(link.a), number);
    exchange(link);
}

}  // namespace
}  // namespace ulnet::conformance
