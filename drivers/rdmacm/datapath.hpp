#pragma once

/// \file
/// A lane and a queue over a transport, whose calls are all inlined here.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "rdmacm/lane_core.hpp"
#include "rdmacm/queue_core.hpp"
#include "rdmacm/transport.hpp"

namespace ulnet::driver::rdmacm {

template <Transport T>
class LaneOver final : public LaneCore {
public:
    using LaneCore::LaneCore;

    typename T::Qp& transport_qp() noexcept { return qp_; }
    ibv_qp* qp() noexcept override { return qp_.get(); }

    bool fill_receives() noexcept override {
        for (std::uint32_t n = 0; n < size_.receives; ++n) stage_receive(n * frame_size);
        return ring_receives();
    }

    void send(std::uint32_t length) noexcept override {
        if (other_frame_ != nullptr || length == 0 || !qp_.send_copy(own_frame_.data, length)) {
            return send_otherwise(length);
        }
        count_request();
    }

    void release(std::uint32_t buffer) noexcept override {
        stage();
        stage_receive(buffer);
    }

    Posted grant(const Memory& memory, Grant& grant) noexcept override {
        Posted answer = Posted::ok;
        if (Window* window = begin_grant(memory, grant, answer)) {
            ibv_mw& memory_window = *window->memory_window;
            const std::uint32_t key = ibv_inc_rkey(memory_window.rkey);
            qp_.bind(memory_window, key, memory);
            // Providers name the window by this field, and leave it to us to keep it current.
            memory_window.rkey = key;
            grant.sink = {reinterpret_cast<std::uintptr_t>(memory.data), key};
            count_other_request();
        }
        return answer;
    }

    Posted revoke(Grant& grant) noexcept override {
        Posted answer = Posted::pending;
        if (Window* window = begin_revoke(grant, answer)) {
            qp_.invalidate(window->memory_window->rkey);
            count_other_request();
        }
        return answer;
    }

    Posted write(const Memory& source, Sink sink) noexcept override {
        if (full()) return refusal();
        qp_.write(source, sink);
        count_other_request();
        return Posted::ok;
    }

    /// Receives go first: a frame may carry the credits for them.
    void flush() noexcept {
        if ((receives_posted_ != receives_rung_ && !ring_receives()) ||
            (seal_batch() && !qp_.ring_sends())) [[unlikely]] {
            fail(Errc::device_failure);
        }
    }

private:
    /// Out of line, so that `send` needs no stack frame.
    [[gnu::noinline]] void send_otherwise(std::uint32_t length) noexcept {
        Frame& frame = other_frame_ != nullptr ? *std::exchange(other_frame_, nullptr) : own_frame_;
        if (length == 0 || full()) return free_frame(frame);
        if (qp_.send_copy(frame.data, length)) {
            free_frame(frame);
        } else {
            qp_.send(frame.data, length, frame.key);
            hold_frame(frame);
        }
        count_request();
    }

    void stage_receive(std::size_t buffer) noexcept {
        const std::uint32_t before = receives_posted_++;
        qp_.receive(before, receive_buffer(buffer));
        receive_order_[before & ring_mask_] = static_cast<std::uint32_t>(buffer);
    }

    bool ring_receives() noexcept {
        receives_rung_ = receives_posted_;
        return qp_.ring_receives(receives_rung_);
    }

    typename T::Qp qp_;
};

template <Transport T>
class QueueOver final : public QueueCore {
public:
    using QueueCore::QueueCore;

    Result<> open() override {
        return QueueCore::open().and_then([this] { return transport_.open(adapter_); });
    }

    Result<std::unique_ptr<LaneCore>> create_lane(unsigned depth) override {
        const auto size = size_for(depth);
        if (!size) return fail(size.error());
        // In the error state every request makes an entry, signalled or not.
        const auto cq = cq_with_room(size->sends + size->receives);
        if (!cq) return fail(cq.error());
        auto memory = adapter_.allocate(LaneCore::memory_size(*size), "a connection's buffers");
        if (!memory) return fail(memory.error());

        const std::uint32_t key = memory->registration->lkey;
        auto lane = std::make_unique<LaneOver<T>>(*this, **cq, *size, std::move(*memory));
        const int os_error = lane->transport_qp().open(transport_, (*cq)->ring, *size, key);
        if (os_error != 0) return fail(qp_error(depth, os_error));
        return lane;
    }

    void adopt(Lane& adopted, void* owner) noexcept override {
        auto& lane = static_cast<LaneOver<T>&>(adopted);
        auto& cq = static_cast<Cq&>(lane.cq());
        lane.adopt(owner);
        cq.ring.attach(lane.transport_qp(), static_cast<LaneCore*>(&lane));
        if (cq.attached++ == 0) polled_.push_back(cq);
        note_only_cq();
    }

    void flush() noexcept override {
        for (LaneCore* lane = std::exchange(staged_, nullptr); lane != nullptr;
             lane = lane->unstage()) {
            static_cast<LaneOver<T>*>(lane)->flush();
        }
    }

    std::size_t poll(std::span<Completion> out) noexcept override {
        Cq* const cq = only_cq_;
        return cq == nullptr || needs_attention() ? poll_all(out) : poll_only(*cq, out);
    }

    bool arm() noexcept override {
        return std::all_of(polled_.begin(), polled_.end(),
                           [](CqCore& cq) { return static_cast<Cq&>(cq).ring.arm(); }) &&
               !needs_attention();
    }

    void disarm() noexcept override {
        pools_.bell().silence();
        while (ibv_cq* notified = next_notified()) {
            static_cast<Cq*>(notified->cq_context)->ring.notified();
        }
    }

private:
    struct Cq : CqCore {
        typename T::Cq ring;
    };

    /// No entry makes more than one completion.
    struct Visitor {
        Report report;

        std::byte* received(void* lane, std::uint32_t length) noexcept {
            return static_cast<LaneCore*>(lane)->on_received(length, report);
        }
        void sent(void* lane) noexcept { static_cast<LaneCore*>(lane)->on_sent(report); }
        void failed(void* lane, ibv_wc_status status) noexcept {
            static_cast<LaneCore*>(lane)->on_failed(status);
        }
    };

    /// It keeps no account of progress, which matters only to lanes that need attention.
    [[gnu::noinline, gnu::flatten]] static std::size_t poll_only(
        Cq& cq, std::span<Completion> out) noexcept {
        Visitor visitor{{out.data(), out.data() + out.size()}};
        cq.ring.poll(static_cast<unsigned>(out.size()), visitor);
        return static_cast<std::size_t>(visitor.report.next - out.data());
    }

    [[gnu::noinline, gnu::flatten]] std::size_t poll_all(std::span<Completion> out) noexcept {
        Report report{out.data(), out.data() + out.size()};
        if (needs_attention()) attend(report);
        Visitor visitor{report};  // A copy, so that it can stay in registers.
        for (CqCore& cq : polled_) {
            const auto wanted =
                static_cast<unsigned>(std::min<std::size_t>(visitor.report.room(), poll_burst));
            const unsigned count = static_cast<Cq&>(cq).ring.poll(wanted, visitor);
            if (count == wanted) {
                // There may be more, but the other CQs have their turn first.
                cq.progress += count;
                leave(cq);
                polled_.push_back(cq);
                break;
            }
            cq.progress += cq.capacity;
        }
        return static_cast<std::size_t>(visitor.report.next - out.data());
    }

    void note_only_cq() noexcept {
        only_cq_ = polled_.size() == 1 ? &static_cast<Cq&>(polled_.front()) : nullptr;
    }

    Result<Cq*> cq_with_room(unsigned entries) {
        for (const auto& cq : cqs_) {
            if (cq->capacity - cq->promised >= entries) return cq.get();
        }
        // A large one may pass a limit that a small one does not.
        for (unsigned capacity = next_cq_capacity(cqs_.size(), entries);; capacity /= 2) {
            auto cq = std::make_unique<Cq>();
            cq->capacity = capacity;
            const int os_error = cq->ring.open(transport_, capacity, channel_.get());
            if (os_error == 0) {
                cq->ring.get()->cq_context = cq.get();
                return cqs_.emplace_back(std::move(cq)).get();
            }
            if (capacity / 2 < entries) return fail(cq_error(capacity, os_error));
        }
    }

    void detach(LaneCore& lane) noexcept override {
        auto& cq = static_cast<Cq&>(lane.cq());
        cq.ring.detach(static_cast<LaneOver<T>&>(lane).transport_qp());
    }

    void forget(LaneCore& lane) noexcept override {
        if (--lane.cq().attached == 0) leave(lane.cq());
        note_only_cq();
    }

    List<CqCore> polled_;    ///< The CQs that have a lane.
    Cq* only_cq_ = nullptr;  ///< If there is exactly one, as there mostly is.
    T transport_;
    std::vector<std::unique_ptr<Cq>> cqs_;
};

}  // namespace ulnet::driver::rdmacm
