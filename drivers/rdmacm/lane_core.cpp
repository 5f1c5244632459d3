#include "rdmacm/lane_core.hpp"

#include <utility>

#include "base/log.hpp"
#include "rdmacm/queue_core.hpp"

namespace ulnet::driver::rdmacm {
namespace {

/// More than all the completions still to come can make up for.
constexpr std::int32_t no_room_for_good = -(1 << 20);

Errc error_of(ibv_wc_status status) noexcept {
    switch (status) {
        case IBV_WC_WR_FLUSH_ERR:
            return Errc::disconnected;
        case IBV_WC_RETRY_EXC_ERR:
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return Errc::timed_out;
        case IBV_WC_REM_INV_REQ_ERR:
        case IBV_WC_REM_ACCESS_ERR:
        case IBV_WC_REM_OP_ERR:
        case IBV_WC_REM_ABORT_ERR:
            return Errc::remote_error;
        case IBV_WC_LOC_LEN_ERR:
        case IBV_WC_BAD_RESP_ERR:
            return Errc::malformed;
        default:
            return Errc::device_failure;
    }
}

}  // namespace

LaneCore::LaneCore(QueueCore& queue, CqCore& cq, QpSize size, PinnedBuffer memory)
    : room_{static_cast<std::int32_t>(size.sends)},
      ring_mask_{std::bit_ceil(std::max(size.sends, size.receives)) - 1},
      own_frame_{memory.buffer.data() + std::size_t{size.receives} * frame_size,
                 memory.registration->lkey},
      receive_order_{std::make_unique<std::uint32_t[]>(ring_mask_ + 1)},
      size_{size},
      receive_buffers_{memory.buffer.data()},
      batches_{std::make_unique<Batch[]>(ring_mask_ + 1)},
      staged_lanes_{queue.staged_},
      pools_{queue.pools_},
      queue_{queue},
      cq_{cq},
      memory_{std::move(memory)} {
    cq_.promised += size_.sends + size_.receives;
    pools_.add_lane(size_.sends);
}

LaneCore::~LaneCore() {
    cq_.promised -= size_.sends + size_.receives;
    pools_.remove_lane(size_.sends);
}

Posted LaneCore::open_other_frame(std::byte*& frame) noexcept {
    if (broken_) {
        // The lane's own is never sent again, so `send` may free it in place of this one.
        other_frame_ = &own_frame_;
        frame = queue_.discarded_frame_.data();
        return Posted::ok;
    }
    if (full()) return Posted::lane_full;
    other_frame_ = pools_.take_frame();
    if (other_frame_ == nullptr) return Posted::starved;
    frame = other_frame_->data;
    return Posted::ok;
}

Window* LaneCore::begin_grant(const Memory& memory, Grant& grant, Posted& answer) noexcept {
    if (broken_) return nullptr;
    if (grant.slot != 0) {
        const Window& window = pools_.window(grant.slot);
        if (window.exposure == Window::Exposure::made) {
            grant.sink = {reinterpret_cast<std::uintptr_t>(memory.data), window.key};
        } else {
            answer = Posted::pending;
        }
        return nullptr;
    }
    if (queue_.has_windows_ && full()) {
        answer = Posted::lane_full;
        return nullptr;
    }
    Window* window = pools_.take_window();
    if (window == nullptr) {
        answer = Posted::starved;
        return nullptr;
    }
    window->lane = this;
    granted_.push_back(*window);
    grant.slot = window->slot;
    if (queue_.has_windows_) return window;

    window->bytes = {memory.data, memory.length};
    window->exposure = Window::Exposure::asked;
    pools_.ask(window->expose);
    answer = Posted::pending;
    return nullptr;
}

Window* LaneCore::begin_revoke(Grant& grant, Posted& answer) noexcept {
    // The lane was broken already when it was asked for this grant.
    if (grant.slot == 0) {
        answer = Posted::ok;
        return nullptr;
    }
    if (queue_.has_windows_ && full() && !broken_) {
        answer = Posted::lane_full;
        return nullptr;
    }
    Window& window = pools_.window(std::exchange(grant.slot, 0));
    if (broken_) return nullptr;
    leave(window);
    revoking_.push_back(window);
    if (queue_.has_windows_) {
        ++staged_.revocations;
        return &window;
    }
    retire(window);
    return nullptr;
}

void LaneCore::retire(Window& window) noexcept {
    window.exposure = Window::Exposure::withdrawn;
    pools_.ask(window.retire);
}

void LaneCore::recycle(const Batch& batch) noexcept {
    for (unsigned i = 0; i < batch.held_frames; ++i) free_oldest_frame();
    for (unsigned i = 0; i < batch.revocations; ++i) pools_.give_window(*take_first(revoking_));
    if (batch.revocations != 0) count_revocations(batch.revocations);
}

void LaneCore::free_oldest_frame() noexcept {
    Frame& frame = *std::exchange(held_frames_, held_frames_->next);
    if (held_frames_ == nullptr) held_frames_end_ = &held_frames_;
    free_frame(frame);
}

void LaneCore::count_revocations(unsigned count) noexcept {
    unreported_revocations_ += count;
    call_attention();
}

void LaneCore::on_answer(const Chore& chore) noexcept {
    if (chore.kind == Chore::Kind::stop) return begin_sweep(Stage::sweeping);
    Window& window = *chore.window;
    if (chore.kind == Chore::Kind::retire) {
        leave(window);
        // A device that has gone gives no window in place of the old one.
        if (window.memory_window || !queue_.has_windows_) pools_.give_window(window);
        if (!broken_) count_revocations(1);
    } else if (window.exposure == Window::Exposure::asked) {
        window.exposure = Window::Exposure::made;
        if (window.error != Errc::ok) fail(window.error);
    }
}

void LaneCore::on_failed(ibv_wc_status status) noexcept {
    if (broken_) return;
    const Errc error = error_of(status);
    if (error == Errc::device_failure) {
        log::warning("%s failed a request: %s", queue_.adapter_.name(), ibv_wc_status_str(status));
    }
    fail(error);
}

void LaneCore::fail(Errc error) noexcept {
    if (std::exchange(broken_, true) || stage_ != Stage::open) return;
    room_ = no_room_for_good;
    unreported_failure_ = error;
    call_attention();
}

void LaneCore::call_attention() noexcept {
    if (!listed<Attended>(*this)) queue_.attended_.push_back(*this);
    queue_.unsettled_ = true;
}

void LaneCore::drain() noexcept {
    room_ = no_room_for_good;
    if (is_staged_) {
        LaneCore** link = &staged_lanes_;
        while (*link != this) link = &(*link)->next_staged_;
        *link = unstage();
    }
    begin_sweep(Stage::finishing);
}

void LaneCore::begin_sweep(Stage stage) noexcept {
    stage_ = stage;
    swept_at_ = cq_.progress + cq_.capacity;
    call_attention();
}

/// Chores are answered in order, so the answer to `stop_` says that every window is back too.
void LaneCore::ask_to_stop() noexcept {
    stage_ = Stage::stopping;
    broken_ = true;
    queue_.detach(*this);
    // Without memory windows, management has been asked for these already.
    if (queue_.has_windows_) granted_.splice(granted_.end(), revoking_);
    for (Window& window : granted_) retire(window);
    pools_.ask(stop_);
}

bool LaneCore::attend(Report& report) noexcept {
    if (unreported_revocations_ != 0 && report.room() != 0) {
        report.add(owner_, Completion::Kind::revoked, std::exchange(unreported_revocations_, 0));
    }
    if (unreported_failure_ != Errc::ok && report.room() != 0) {
        report.add(owner_, Completion::Kind::failed, 0,
                   std::exchange(unreported_failure_, Errc::ok));
    }
    const bool sweeping = stage_ == Stage::finishing || stage_ == Stage::sweeping;
    if (unreported_revocations_ != 0 || unreported_failure_ != Errc::ok ||
        (sweeping && (cq_.progress < swept_at_ || report.room() == 0))) {
        return false;
    }
    leave<Attended>(*this);
    if (stage_ == Stage::finishing) ask_to_stop();
    if (stage_ != Stage::sweeping) return false;

    while (held_frames_ != nullptr) free_oldest_frame();
    report.add(owner_, Completion::Kind::drained);
    return true;
}

}  // namespace ulnet::driver::rdmacm
