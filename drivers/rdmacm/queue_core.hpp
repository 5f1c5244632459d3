#pragma once

/// \file
/// The part of a queue that is the same for every transport.

#include <array>
#include <cstddef>
#include <memory>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "rdmacm/descriptors.hpp"
#include "rdmacm/lane_core.hpp"
#include "rdmacm/pools.hpp"

namespace ulnet::driver::rdmacm {

class QueueCore : public Queue {
public:
    QueueCore(Adapter& adapter, Steward& steward)
        : pools_{adapter, steward}, adapter_{adapter}, has_windows_{adapter.has_windows()} {}
    QueueCore(const QueueCore&) = delete;
    QueueCore& operator=(const QueueCore&) = delete;
    virtual ~QueueCore() = default;

    // Management's side.

    virtual Result<> open();
    /// The lane's QP is in the reset state.
    virtual Result<std::unique_ptr<LaneCore>> create_lane(unsigned depth) = 0;

    // The shard's side.

    void drain(Lane& lane) noexcept final { static_cast<LaneCore&>(lane).drain(); }
    int wake_fd() const noexcept final { return wakers_.fd(); }

protected:
    /// Refuses a depth that the device's stated limits rule out.
    Result<QpSize> size_for(unsigned depth) const;
    /// Each CQ is four times the last, so that a shard polls few however many lanes it has.
    unsigned next_cq_capacity(std::size_t cqs, unsigned needed) const noexcept;
    Error cq_error(unsigned capacity, int os_error) const;
    Error qp_error(unsigned depth, int os_error) const;

    bool needs_attention() noexcept { return unsettled_ || !pools_.answers().empty(); }
    /// Reports all that does not come from a CQ.
    void attend(Report& report) noexcept;
    /// From now on the lane's entries are discarded.
    virtual void detach(LaneCore& lane) noexcept = 0;
    /// The lane has drained.
    virtual void forget(LaneCore& lane) noexcept = 0;
    /// The CQ of the next event on the completion channel, or null.
    ibv_cq* next_notified() noexcept;

    LaneCore* staged_ = nullptr;  ///< The first of the lanes with work to flush.
    List<LaneCore, Attended> attended_;
    bool woken_ = false;
    bool unsettled_ = false;  ///< Either of those two has something to say.
    Pools pools_;
    Adapter& adapter_;
    CompletionChannelHandle channel_;

private:
    friend class LaneCore;

    bool has_windows_;
    DescriptorSet wakers_;
    /// Where broken lanes build the frames that go nowhere.
    alignas(8) std::array<std::byte, frame_size> discarded_frame_{};
};

}  // namespace ulnet::driver::rdmacm
