// The same 104-byte messages by several ways, for test/mlx5/count-instructions. Each sender numbers
// its messages, signals the last of a burst and rings once. Each receiver notes where they are and
// how long, and posts their buffers again. A poll takes up to 32 entries.

#include <gtest/gtest.h>

#include <array>
#include <cstring>

#include "mlx5/counting.hpp"
#include "mlx5/on_model.hpp"
#include "mlx5/rig.hpp"

namespace ulnet::counting {
namespace {

constexpr std::uint32_t message_size = 104, poll_limit = 32;

void number(std::byte* message, std::uint64_t value) { std::memcpy(message, &value, sizeof value); }

void expect_message(const std::byte* message, std::uint32_t length, std::uint64_t value) {
    if (length != message_size || std::memcmp(message, &value, sizeof value) != 0) {
        throw std::runtime_error{"message " + std::to_string(value) + " is not as sent"};
    }
}

/// libmlx5's fastest way: the extended API, on a thread domain and single-threaded CQs.
class Library {
public:
    Library() {
        rig::connect(sender_.get(), receiver_.get());
        for (unsigned n = 0; n < rig::Adapter::queue_depth; ++n) {
            const std::uint64_t buffer = rig::address(adapter_.memory()) + n * driver::frame_size;
            rig::post_receive(receiver_.get(), buffer, {buffer, driver::frame_size, key_});
        }
        for (unsigned n = 0; n < poll_limit; ++n) {
            buffers_[n] = {0, driver::frame_size, key_};
            reposts_[n] = {.next = reposts_.data() + n + 1, .sg_list = &buffers_[n], .num_sge = 1};
        }
    }

    void round(Meter meter, unsigned burst) {
        next_ += burst;
        meter(Phase::post, [this, burst] { post(burst); });
        model::step();
        unsigned completed = 0, arrived = 0;
        meter(Phase::complete, [&] { completed = poll(sent_.get(), [](ibv_cq_ex*, unsigned) {}); });
        meter(Phase::receive, [&] { arrived = receive(); });
        ASSERT_EQ(completed, 1U);
        ASSERT_EQ(arrived, burst);
        for (unsigned n = 0; n < burst; ++n) {
            expect_message(reinterpret_cast<const std::byte*>(buffers_[n].addr), lengths_[n],
                           next_ + burst - n);
        }
    }

private:
    void post(std::uint64_t burst) {
        ibv_qp_ex* qp = extended_;
        ibv_wr_start(qp);
        qp->wr_flags = 0;
        do {
            number(message_.data(), next_ + burst);
            if (burst == 1) qp->wr_flags = IBV_SEND_SIGNALED;
            ibv_wr_send(qp);
            ibv_wr_set_inline_data(qp, message_.data(), message_size);
        } while (--burst > 0);
        rig::require(ibv_wr_complete(qp), "ibv_wr_complete");
    }

    template <class Take>
    static unsigned poll(ibv_cq* plain, Take take) {
        auto* cq = reinterpret_cast<ibv_cq_ex*>(plain);
        ibv_poll_cq_attr attributes{};
        if (ibv_start_poll(cq, &attributes) != 0) return 0;
        unsigned count = 0;
        while (cq->status == IBV_WC_SUCCESS) {
            take(cq, count++);
            if (count == poll_limit || ibv_next_poll(cq) != 0) break;
        }
        ibv_end_poll(cq);
        return count;
    }

    unsigned receive() {
        const unsigned count = poll(arrived_.get(), [this](ibv_cq_ex* cq, unsigned n) {
            reposts_[n].wr_id = buffers_[n].addr = cq->wr_id;
            lengths_[n] = ibv_wc_read_byte_len(cq);
        });
        if (count == 0) return 0;
        ibv_recv_wr* refused = nullptr;
        ibv_recv_wr* rest = std::exchange(reposts_[count - 1].next, nullptr);
        rig::require(ibv_post_recv(receiver_.get(), reposts_.data(), &refused), "ibv_post_recv");
        reposts_[count - 1].next = rest;
        return count;
    }

    rig::Adapter adapter_;
    std::uint32_t key_ = adapter_.region()->lkey;
    rig::Owned<ibv_cq> sent_ = adapter_.make_cq(), arrived_ = adapter_.make_cq();
    rig::Owned<ibv_qp> sender_ = adapter_.make_qp(sent_.get());
    rig::Owned<ibv_qp> receiver_ = adapter_.make_qp(arrived_.get());
    ibv_qp_ex* extended_ = ibv_qp_to_qp_ex(sender_.get());
    std::array<std::byte, message_size> message_{};
    std::array<ibv_sge, poll_limit> buffers_{};
    std::array<ibv_recv_wr, poll_limit> reposts_{};
    std::array<std::uint32_t, poll_limit> lengths_{};
    std::uint64_t next_ = 0;
};

TEST(Instructions, Libmlx5DeliversEveryMessage) {
    Library library;
    measure("libmlx5", [&](Meter meter, unsigned burst) { library.round(meter, burst); });
}

/// A driver as the LND sees it: virtual calls, and all its accounts of room and buffers.
class DriverInstructions : public conformance::Rig,
                           public testing::WithParamInterface<std::string> {
protected:
    void SetUp() override {
        conformance::use_model(GetParam());
        Rig::SetUp();

        constexpr unsigned depth = 16;
        conformance::End& caller = resolve(*a, b->interface, b->device->address());
        await(caller, conformance::Event::resolved);
        create(*a, caller, 0, depth);
        caller.channel->connect({});
        conformance::End& callee = await_request(*b);
        create(*b, callee, 0, depth);
        callee.channel->accept({});
        await(caller, conformance::Event::established);
        await(callee, conformance::Event::established);
        sender_ = {caller.lane, caller.queue};
        receiver_ = {callee.lane, callee.queue};
    }

    void round(Meter meter, unsigned burst) {
        next_ += burst;
        meter(Phase::post, [this, burst] { post(burst); });
        model::step();
        meter(Phase::complete, [this] { count_ = sender_.queue->poll(completions_); });
        ASSERT_EQ(count_, 1U);
        ASSERT_EQ(completions_[0].length, burst);
        meter(Phase::receive, [this] { receive(); });
        ASSERT_EQ(count_, burst);
        for (unsigned n = 0; n < burst; ++n) {
            expect_message(completions_[n].data, completions_[n].length, next_ + burst - n);
        }
    }

private:
    void post(std::uint64_t burst) {
        while (sender_.lane->open_frame(frame_) == driver::Posted::ok) {
            number(frame_, next_ + burst);
            sender_.lane->send(message_size);
            if (--burst == 0) break;
        }
        sender_.queue->flush();
    }

    void receive() {
        count_ = receiver_.queue->poll(completions_);
        for (const auto& completion : std::span{completions_.data(), count_}) {
            if (completion.kind != driver::Completion::Kind::received) std::abort();
            receiver_.lane->release(completion.buffer);
        }
        receiver_.queue->flush();
    }

    struct {
        driver::Lane* lane;
        driver::Queue* queue;
    } sender_{}, receiver_{};
    std::array<driver::Completion, poll_limit> completions_{};
    std::size_t count_ = 0;
    std::byte* frame_ = nullptr;
    std::uint64_t next_ = 0;
};

TEST_P(DriverInstructions, DeliversEveryMessage) {
    measure(GetParam() + " driver", [&](Meter meter, unsigned burst) { round(meter, burst); });
}

INSTANTIATE_TEST_SUITE_P(, DriverInstructions, testing::Values("verbs", "mlx5"));

}  // namespace
}  // namespace ulnet::counting
