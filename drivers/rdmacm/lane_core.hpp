#pragma once

/// \file
/// The part of a lane that is the same for every transport.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "rdmacm/pools.hpp"
#include "rdmacm/transport.hpp"

namespace ulnet::driver::rdmacm {

class QueueCore;

/// The accounts of one CQ.
struct CqCore : Hook<> {
    unsigned capacity = 0;
    unsigned promised = 0;  ///< Management's: the entries that its lanes could ever make at once.
    unsigned attached = 0;
    /// Entries polled, and `capacity` for each time that it was found empty. So whatever is in
    /// the CQ at some moment has been seen once this has risen by `capacity`.
    std::uint64_t progress = 0;
};

/// The send queue has room for a transfer's write and frame for every credit, and then some.
/// Devices round up to a power of two, and some keep one entry empty.
constexpr QpSize qp_size(unsigned depth) noexcept {
    return {.sends = std::bit_ceil(3 * depth + 4) - 1, .receives = 2 * depth + 2};
}

/// The caller's array of completions, as it is filled.
struct Report {
    Completion* next;
    Completion* end;

    std::size_t room() const noexcept { return static_cast<std::size_t>(end - next); }
    void add(void* owner, Completion::Kind kind, std::uint32_t length = 0,
             Errc error = Errc::ok) noexcept {
        *next++ = {.owner = owner, .length = length, .kind = kind, .error = error};
    }
};

struct Staged;    ///< The list of lanes with work to flush.
struct Attended;  ///< The list of lanes with something to report, or to wait for, outside a CQ.

class LaneCore : public Lane, public Hook<Staged>, public Hook<Attended> {
public:
    LaneCore(QueueCore& queue, CqCore& cq, QpSize size, PinnedBuffer memory);
    LaneCore(const LaneCore&) = delete;
    LaneCore& operator=(const LaneCore&) = delete;
    virtual ~LaneCore();

    /// The receive buffers, and one send frame that no other lane can take.
    static constexpr std::size_t memory_size(QpSize size) noexcept {
        return (std::size_t{size.receives} + 1) * frame_size;
    }

    // Management's side.

    virtual ibv_qp* qp() noexcept = 0;
    /// Posts every receive buffer, once the QP has left the reset state.
    [[nodiscard]] virtual bool fill_receives() noexcept = 0;

    // The shard's side.

    Posted open_frame(std::byte*& frame) noexcept final {
        if (full()) [[unlikely]] {
            return open_without_room(frame);
        }
        open_ = own_frame_free_ ? &own_frame_ : pools_.take_frame();
        if (open_ == nullptr) return Posted::starved;
        frame = open_->data;
        return Posted::ok;
    }

    void adopt(void* owner) noexcept { owner_ = owner; }
    CqCore& cq() const noexcept { return cq_; }

    void on_received(std::uint32_t length, Report& report) noexcept {
        if (stage_ >= Stage::stopping) [[unlikely]] {
            return;
        }
        const std::uint32_t buffer = receive_order_[receives_filled_++ & ring_mask_];
        *report.next++ = {.owner = owner_,
                          .data = receive_buffer(buffer),
                          .length = length,
                          .buffer = buffer,
                          .kind = Completion::Kind::received};
    }

    void on_sent(Report& report) noexcept {
        if (broken_) [[unlikely]] {
            return;
        }
        const Batch& batch = batches_[batches_done_++ & ring_mask_];
        // Closing has taken away all room, for good.
        if (stage_ == Stage::open) limit_ += batch.requests;
        recycle_frames(batch);
        if (batch.revocations != 0) recycle_windows(batch.revocations);
        report.add(owner_, Completion::Kind::sent, batch.requests - batch.not_frames);
    }

    void fail(Errc error) noexcept;
    void on_failed(ibv_wc_status status) noexcept;
    void on_answer(const Chore& chore) noexcept;
    void drain() noexcept;
    /// Reports what is owed, as far as there is room, and takes the drain a step further.
    /// True if that was `drained`.
    bool attend(Report& report) noexcept;

protected:
    /// What one doorbell posted, and so what its one completion frees.
    struct Batch {
        Frame* first_frame = nullptr;
        Frame* last_frame = nullptr;
        std::uint16_t requests = 0;
        std::uint16_t not_frames = 0;
        std::uint16_t revocations = 0;
        bool own_frame = false;
    };

    bool full() const noexcept { return posted_ == limit_; }
    /// The answer when the lane is `full`. A broken one swallows all work.
    Posted refusal() const noexcept { return broken_ ? Posted::ok : Posted::lane_full; }
    void stage() noexcept {
        if (!listed<Staged>(*this)) staged_lanes_.push_back(*this);
    }
    void count_other_request() noexcept {
        ++posted_;
        ++staged_.not_frames;
        stage();
    }

    /// Ends the open frame. If the device has yet to read it, it waits for its batch.
    void close_frame(bool in_use) noexcept {
        if (open_ == &own_frame_) {
            if (!in_use) return;
            own_frame_free_ = false;
            staged_.own_frame = true;
        } else if (in_use) {
            if (staged_.first_frame == nullptr) staged_.last_frame = open_;
            open_->next = staged_.first_frame;
            staged_.first_frame = open_;
        } else if (open_ != nullptr) {
            pools_.give_frames(*open_, *open_);
        }
    }

    /// Closes the staged batch. False if it is empty.
    bool seal_batch() noexcept {
        if (posted_ == rung_) return false;
        Batch& batch = batches_[batches_rung_++ & ring_mask_];
        batch = staged_;
        batch.requests = static_cast<std::uint16_t>(posted_ - rung_);
        staged_ = {};
        rung_ = posted_;
        return true;
    }

    std::byte* receive_buffer(std::uint32_t buffer) const noexcept {
        return receive_buffers_ + std::size_t{buffer} * frame_size;
    }

    /// Takes a grant as far as it can go without the QP. It gives the window if that is to be
    /// bound, and otherwise sets `answer`.
    Window* begin_grant(const Memory& memory, Grant& grant, Posted& answer) noexcept;
    /// Likewise, and gives the window if that is to be invalidated.
    Window* begin_revoke(Grant& grant, Posted& answer) noexcept;

    // Requests on the send queue are counted from the start: rung_ <= posted_ <= limit_.
    std::uint32_t posted_ = 0, limit_, rung_ = 0;
    std::uint32_t receives_posted_ = 0, receives_rung_ = 0, receives_filled_ = 0;
    std::uint32_t ring_mask_;
    Frame* open_ = nullptr;
    Frame own_frame_;  ///< Its key is that of the receive buffers too.
    std::unique_ptr<std::uint16_t[]> receive_order_;
    QpSize size_;

private:
    /// A drain waits for no flush, which a QP that never connected or whose device has gone may
    /// never give. It relies on a reset instead, after which a QP does nothing at all.
    enum class Stage : std::uint8_t {
        open,
        finishing,  ///< Reporting what the CQ already holds.
        stopping,   ///< Management ends the grants and resets the QP.
        sweeping,   ///< Discarding what the CQ still holds.
    };

    Posted open_without_room(std::byte*& frame) noexcept;
    void recycle_frames(const Batch& batch) noexcept {
        own_frame_free_ |= batch.own_frame;
        if (batch.first_frame != nullptr) pools_.give_frames(*batch.first_frame, *batch.last_frame);
    }
    void recycle_windows(unsigned count) noexcept;
    void retire(Window& window) noexcept;
    void count_revocations(unsigned count) noexcept;
    void call_attention() noexcept;
    void begin_sweep(Stage stage) noexcept;
    void ask_to_stop() noexcept;

    Stage stage_ = Stage::open;
    bool broken_ = false;
    bool own_frame_free_ = true;
    Errc unreported_failure_ = Errc::ok;
    std::uint32_t batches_rung_ = 0, batches_done_ = 0;
    void* owner_ = nullptr;
    std::byte* receive_buffers_;
    Batch staged_;
    std::unique_ptr<Batch[]> batches_;
    List<LaneCore, Staged>& staged_lanes_;
    Pools& pools_;

    List<Window> granted_, revoking_;
    std::uint32_t unreported_revocations_ = 0;
    std::uint64_t swept_at_ = 0;
    Chore stop_{.kind = Chore::Kind::stop, .lane = this};
    QueueCore& queue_;
    CqCore& cq_;
    PinnedBuffer memory_;
};

}  // namespace ulnet::driver::rdmacm
