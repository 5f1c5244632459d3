#pragma once

/// \file
/// The part of a lane that is the same for every transport.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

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
    /// Leaves the fields that only `received` has as they were.
    Completion& add(void* owner, Completion::Kind kind, std::uint32_t length = 0,
                    Errc error = Errc::ok) noexcept {
        next->owner = owner;
        next->length = length;
        next->kind = kind;
        next->error = error;
        return *next++;
    }
};

struct Attended;  ///< The list of lanes with something to report, or to wait for, outside a CQ.

class LaneCore : public Lane, public Hook<Attended> {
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
        if (full() || !own_frame_free_) return open_other_frame(frame);
        frame = own_frame_.data;
        return Posted::ok;
    }

    void adopt(void* owner) noexcept { owner_ = owner; }
    CqCore& cq() const noexcept { return cq_; }

    /// Takes the lane off the list of those with work to flush, and gives the next.
    LaneCore* unstage() noexcept {
        is_staged_ = false;
        return next_staged_;
    }

    /// Gives the frame's buffer.
    std::byte* on_received(std::uint32_t length, Report& report) noexcept {
        const std::uint32_t buffer = receive_order_[receives_filled_++ & ring_mask_];
        std::byte* data = receive_buffer(buffer);
        Completion& completion = report.add(owner_, Completion::Kind::received, length);
        completion.data = data;
        completion.buffer = buffer;
        return data;
    }

    void on_sent(Report& report) noexcept {
        if (broken_) [[unlikely]] {
            return;
        }
        const Batch& batch = batches_[batches_done_++ & ring_mask_];
        room_ += batch.requests;
        report.add(owner_, Completion::Kind::sent, batch.requests - batch.not_frames);
        if (batch.held_frames != 0 || batch.revocations != 0) recycle(batch);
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
    struct alignas(8) Batch {
        std::uint16_t held_frames = 0;
        std::uint16_t revocations = 0;
        std::uint16_t not_frames = 0;
        std::uint16_t requests = 0;
    };

    bool full() const noexcept { return room_ <= 0; }
    /// The answer when the lane is `full`. A broken one swallows all work.
    Posted refusal() const noexcept { return broken_ ? Posted::ok : Posted::lane_full; }
    void stage() noexcept {
        if (is_staged_) return;
        is_staged_ = true;
        next_staged_ = std::exchange(staged_lanes_, this);
    }
    void count_request() noexcept {
        --room_;
        ++staged_.requests;
        stage();
    }
    void count_other_request() noexcept {
        ++staged_.not_frames;
        count_request();
    }

    /// Keeps a frame that the device has yet to read, until its batch completes.
    void hold_frame(Frame& frame) noexcept {
        if (&frame == &own_frame_) own_frame_free_ = false;
        frame.next = nullptr;
        *std::exchange(held_frames_end_, &frame.next) = &frame;
        ++staged_.held_frames;
    }
    void free_frame(Frame& frame) noexcept {
        if (&frame == &own_frame_) {
            own_frame_free_ = true;
        } else {
            pools_.give_frame(frame);
        }
    }

    /// Closes the staged batch. False if it is empty.
    bool seal_batch() noexcept {
        if (staged_.requests == 0) return false;
        batches_[batches_rung_++ & ring_mask_] = std::exchange(staged_, {});
        return true;
    }

    /// A buffer is named by its offset.
    std::byte* receive_buffer(std::size_t buffer) const noexcept {
        return receive_buffers_ + buffer;
    }

    /// Takes a grant as far as it can go without the QP. It gives the window if that is to be
    /// bound, and otherwise sets `answer`.
    Window* begin_grant(const Memory& memory, Grant& grant, Posted& answer) noexcept;
    /// Likewise, and gives the window if that is to be invalidated.
    Window* begin_revoke(Grant& grant, Posted& answer) noexcept;

    std::int32_t room_;  ///< For more requests on the send queue.
    std::uint32_t receives_posted_ = 0, receives_rung_ = 0, receives_filled_ = 0;
    std::uint32_t ring_mask_;
    Frame* other_frame_ = nullptr;  ///< The open frame, if `open_other_frame` gave it.
    Frame own_frame_;               ///< Its key is that of the receive buffers too.
    std::unique_ptr<std::uint32_t[]> receive_order_;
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

    Posted open_other_frame(std::byte*& frame) noexcept;
    void recycle(const Batch& batch) noexcept;
    void free_oldest_frame() noexcept;
    void retire(Window& window) noexcept;
    void count_revocations(unsigned count) noexcept;
    void call_attention() noexcept;
    void begin_sweep(Stage stage) noexcept;
    void ask_to_stop() noexcept;

    Stage stage_ = Stage::open;
    bool broken_ = false;
    bool own_frame_free_ = true;
    bool is_staged_ = false;
    Errc unreported_failure_ = Errc::ok;
    std::uint32_t batches_rung_ = 0, batches_done_ = 0;
    void* owner_ = nullptr;
    std::byte* receive_buffers_;
    Batch staged_;
    std::unique_ptr<Batch[]> batches_;
    LaneCore*& staged_lanes_;
    LaneCore* next_staged_ = nullptr;
    Frame* held_frames_ = nullptr;  ///< Oldest first.
    Frame** held_frames_end_ = &held_frames_;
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
