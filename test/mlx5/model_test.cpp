// The model must refuse what an adapter would, or nothing that passes on it means much.

#include <gtest/gtest.h>
#include <poll.h>

#include <cstring>

#include <climits>

#include "mlx5/completion_ring.hpp"
#include "mlx5/rig.hpp"
#include "mlx5/work_rings.hpp"

namespace ulnet::driver::mlx5 {
namespace {

/// The driver's rings check nothing, so they serve to break the rules.
class Mlx5Model : public testing::Test {
protected:
    Mlx5Model() { rig::connect(near_qp.get(), far_qp.get()); }

    Extent extent(std::size_t offset, std::uint32_t length) {
        return {adapter.memory() + offset, length, adapter.region()->lkey};
    }

    /// Rings, and gives the outcome of the last request.
    ibv_wc_status finish(SendRing& ring) {
        ring.signal_last();
        ring.ring(doorbell);
        model::step();
        ibv_wc_status status = IBV_WC_FATAL_ERR;
        completions.consume(UINT_MAX, [&](Entry entry) {
            if (entry.of_request()) status = entry.status();
        });
        return status;
    }

    /// Opens 100 bytes at offset 1000 to the near end.
    std::uint32_t grant() {
        const std::uint32_t key = ibv_inc_rkey(window->rkey);
        far.bind(window->rkey, key, extent(1000, 100));
        EXPECT_EQ(finish(far), IBV_WC_SUCCESS);
        return key;
    }

    ibv_wc_status write(std::size_t offset, std::uint32_t length, std::uint32_t key) {
        near.write(extent(0, length), rig::address(adapter.memory() + offset), key);
        return finish(near);
    }

    void send_small() {
        far_receives.set(receives++, adapter.memory() + 4096);
        far_receives.post(receives);
        near.send(extent(0, 100));
    }

    std::string violations_after_step() {
        model::step();
        return violations.take();
    }

    std::byte* first_block() const { return static_cast<std::byte*>(near_rings.sq.buf); }

    bool has_event() const {
        pollfd events{channel->fd, POLLIN, 0};
        return poll(&events, 1, 0) == 1;
    }

    void read_event() const {
        ibv_cq* source = nullptr;
        void* context = nullptr;
        ASSERT_EQ(ibv_get_cq_event(channel.get(), &source, &context), 0);
        ibv_ack_cq_events(source, 1);
    }

    void TearDown() override { EXPECT_EQ(violations.take(), ""); }

    model::Violations violations;
    rig::Adapter adapter;
    rig::Owned<ibv_comp_channel> channel = adapter.make_channel();
    rig::Owned<ibv_cq> cq = adapter.make_cq(15, 64, channel.get());
    rig::Owned<ibv_qp> near_qp = adapter.make_qp(cq.get());
    rig::Owned<ibv_qp> far_qp = adapter.make_qp(cq.get());
    rig::Owned<ibv_mw> window = adapter.make_window();
    mlx5dv_qp near_rings = rig::rings_of(near_qp.get());
    SendRing near{near_rings, near_qp->qp_num};
    SendRing far{rig::rings_of(far_qp.get()), far_qp->qp_num};
    ReceiveRing far_receives{rig::rings_of(far_qp.get()), 4096, adapter.region()->lkey};
    std::uint32_t receives = 0;
    CompletionRing completions{rig::ring_of(cq.get())};
    Doorbell doorbell{near_rings.bf.reg, near_rings.bf.size};
};

TEST_F(Mlx5Model, AWriteMayFillAWindowButNotPassItsEnd) {
    const std::uint32_t key = grant();
    std::memset(adapter.memory(), 7, 101);
    EXPECT_EQ(write(1000, 100, key), IBV_WC_SUCCESS);
    EXPECT_EQ(adapter.memory()[1099], std::byte{7});
    EXPECT_EQ(write(1000, 101, key), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(adapter.memory()[1100], std::byte{0});
}

TEST_F(Mlx5Model, AWriteBeforeAWindowsStartIsRefused) {
    EXPECT_EQ(write(999, 2, grant()), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Mlx5Model, AWriteWithAnOldTagIsRefused) {
    grant();
    EXPECT_EQ(write(1000, 1, window->rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Mlx5Model, AWriteAfterInvalidationIsRefused) {
    const std::uint32_t key = grant();
    far.invalidate(key);
    ASSERT_EQ(finish(far), IBV_WC_SUCCESS);
    EXPECT_EQ(write(1000, 1, key), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Mlx5Model, AWriteWithTheKeyOfALocalRegistrationIsRefused) {
    EXPECT_EQ(write(1000, 1, adapter.region()->rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Mlx5Model, AWindowServesOnlyThePeerOfTheQpThatBoundIt) {
    const std::uint32_t key = grant();
    far.write(extent(0, 1), rig::address(adapter.memory() + 1000), key);
    EXPECT_EQ(finish(far), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Mlx5Model, ABoundWindowCannotBeBoundAgain) {
    const std::uint32_t key = grant();
    far.bind(key, ibv_inc_rkey(key), extent(0, 1));
    EXPECT_EQ(finish(far), IBV_WC_MW_BIND_ERR);
}

TEST_F(Mlx5Model, OnlyTheQpThatBoundAWindowCanInvalidateIt) {
    near.invalidate(grant());
    EXPECT_EQ(finish(near), IBV_WC_MW_BIND_ERR);
}

TEST_F(Mlx5Model, AWindowCannotReachPastItsRegistration) {
    far.bind(window->rkey, window->rkey, extent(rig::Adapter::memory_size - 1, 2));
    EXPECT_EQ(finish(far), IBV_WC_MW_BIND_ERR);
}

TEST_F(Mlx5Model, ASendFromPastItsRegistrationFails) {
    near.send(extent(rig::Adapter::memory_size - 1, 2));
    EXPECT_EQ(finish(near), IBV_WC_LOC_PROT_ERR);
}

TEST_F(Mlx5Model, ASendThatFindsNoReceiveFails) {
    near.send(extent(0, 1));
    EXPECT_EQ(finish(near), IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(Mlx5Model, NothingHappensUntilTheDoorbellRings) {
    send_small();
    publish(&near_rings.dbrec[MLX5_SND_DBR], 1);
    model::step();
    EXPECT_TRUE(completions.empty());
}

TEST_F(Mlx5Model, ADoorbellBeforeItsRecordIsAViolation) {
    send_small();
    model::watch_doorbell(near_qp->qp_num);
    doorbell.ring(first_block());
    publish(&near_rings.dbrec[MLX5_SND_DBR], 1);
    EXPECT_EQ(violations_after_step(), "the doorbell was rung before its record\n");
}

TEST_F(Mlx5Model, ARecordBeforeItsWqeIsAViolation) {
    send_small();
    model::watch_doorbell(near_qp->qp_num);
    publish(&near_rings.dbrec[MLX5_SND_DBR], 1);
    near.signal_last();
    doorbell.ring(first_block());
    EXPECT_EQ(violations_after_step(), "a WQE was written after the record that covers it\n");
}

TEST_F(Mlx5Model, UsingOneHalfOfTheRegisterTwiceIsAViolation) {
    for (const char* expected : {"", "the register's halves do not alternate\n"}) {
        Doorbell forgetful = doorbell;
        send_small();
        model::watch_doorbell(near_qp->qp_num);
        near.ring(forgetful);
        EXPECT_EQ(violations_after_step(), expected);
    }
}

TEST_F(Mlx5Model, AMissingFenceAfterABindIsAViolation) {
    near.bind(window->rkey, window->rkey, extent(0, 1));
    send_small();
    first_block()[3 * block_size + offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] = std::byte{0};
    near.ring(doorbell);
    EXPECT_EQ(violations_after_step(), "the request after a UMR has no fence\n");
}

TEST_F(Mlx5Model, ReusingSendBlocksThatNoCqeHasFreedIsAViolation) {
    const std::uint32_t key = grant();
    for (const unsigned count : {near_rings.sq.wqe_cnt, 1U}) {
        for (unsigned n = 0; n < count; ++n) {
            near.write(extent(0, 1), rig::address(adapter.memory() + 1000), key);
        }
        near.ring(doorbell);
        EXPECT_EQ(violations_after_step(), count == 1 ? "a send ring was overrun\n" : "");
    }
}

TEST_F(Mlx5Model, OverrunningAReceiveRingIsAViolation) {
    receives = rig::Adapter::queue_depth;
    send_small();
    near.ring(doorbell);
    EXPECT_EQ(violations_after_step(), "a receive ring was overrun\n");
}

TEST_F(Mlx5Model, OverrunningACqIsAViolation) {
    for (int n = 0; n < 17; ++n) send_small();
    near.ring(doorbell);
    EXPECT_EQ(violations_after_step(), "a CQ was overrun\n");
}

TEST_F(Mlx5Model, AnArmedCqRaisesOneEventAndOnlyForAnEntryNotYetTaken) {
    for (int round = 0; round < 6; ++round) {
        completions.arm();
        model::step();
        EXPECT_FALSE(has_event());
        send_small();
        ASSERT_EQ(finish(near), IBV_WC_SUCCESS);
        ASSERT_TRUE(has_event());
        read_event();
        completions.note_event();
        EXPECT_FALSE(has_event());
    }
}

TEST_F(Mlx5Model, ArmingUnderTheSequenceNumberOfTheLastEventDoesNothing) {
    for (const bool expected : {true, false}) {
        completions.arm();
        send_small();
        ASSERT_EQ(finish(near), IBV_WC_SUCCESS);
        ASSERT_EQ(has_event(), expected);
        if (expected) read_event();
    }
}

}  // namespace
}  // namespace ulnet::driver::mlx5
