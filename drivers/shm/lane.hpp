#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "driver/shared_memory.hpp"
#include "shm/bounce.hpp"
#include "shm/doorbell.hpp"
#include "shm/layout.hpp"
#include "shm/ring.hpp"

namespace ulnet::driver::shm {

class ShmQueue;

/// What all connections to one queue of a peer share.
struct PeerQueue {
    Mapping doorbell;
    FileDescriptor wake;
    Mapping heap;
};

/// The other end of a lane.
struct PeerLane {
    Mapping file;
    std::shared_ptr<const PeerQueue> queue;
    std::uint32_t slot = 0;
    std::uint32_t first_mark = 0;
};

class ShmLane final : public Lane, public Hook<> {
public:
    // On management's thread.

    static Result<std::unique_ptr<ShmLane>> create(ShmQueue& queue, unsigned depth);
    ShmLane(ShmQueue& queue, SharedFile file, std::uint32_t slot, std::uint32_t first_mark);
    ShmLane(const ShmLane&) = delete;
    ShmLane& operator=(const ShmLane&) = delete;
    ~ShmLane();

    std::uint32_t slot() const noexcept { return slot_; }
    std::uint32_t first_mark() const noexcept { return first_mark_; }
    /// The lane's file, for the peer. It can be taken once.
    FileDescriptor take_file() noexcept { return std::move(file_.fd); }
    /// Once, and perhaps while the shard is already polling.
    void attach(PeerLane peer);
    /// Tells the peer that loans are void. What it releases afterwards does not count as sent.
    void give_up() noexcept;

    // On the shard's thread.

    Posted open_frame(std::byte*& frame) noexcept override;
    void send(std::uint32_t length) noexcept override;
    void expect_frame() noexcept override { outgoing_.claim_next_line(); }
    void release(std::uint32_t buffer) noexcept override;
    Posted grant(const Memory& memory, Grant& grant) noexcept override;
    Posted revoke(Grant& grant) noexcept override;
    Posted write(const Memory& source, Sink sink) noexcept override;
    Posted lend(std::span<const std::byte> source, std::uint64_t& loan) noexcept override;
    const std::byte* borrow(std::uint64_t loan, std::uint32_t length) noexcept override;
    bool lender_alive() noexcept override;

private:
    friend class ShmQueue;
    enum class State : std::uint8_t { open, failing, failed, draining, drained };

    bool attached() const noexcept { return attached_.load(std::memory_order_acquire); }
    bool conversing() const noexcept { return exchanges_ >= 2; }

    /// Whether `poll` has anything to do. A hasty look may leave a `sent` for a later one.
    bool has_work(bool hasty) noexcept {
        if (state_ != State::open) return state_ != State::failed;
        if (!attached()) return false;
        if (owes_sent_ || announced_ || incoming_.ready()) return true;
        if (outgoing_.empty()) return false;
        if (hasty && patience_ > 0) {
            --patience_;
            return false;
        }
        patience_ = 0;
        return peer_control_->released.load(std::memory_order_relaxed) > outgoing_.released();
    }
    /// Fills from `out`, which is before `end`, and returns the new `out`.
    Completion* poll(Completion* out, Completion* end) noexcept;
    Completion* receive(Completion* out, Completion* end) noexcept;
    Completion* report_received(Completion* out, const Entry& entry) noexcept;
    Completion* report_sent(Completion* out) noexcept;
    Completion* wind_down(Completion* out) noexcept;

    void publish(EntryKind kind, std::uint32_t length) noexcept;
    void tell_peer() noexcept;
    Posted bounce(std::span<const std::byte> source, std::uint64_t& loan) noexcept;
    void return_bounce_space(std::uint64_t released) noexcept;
    void copy_in(const Entry& entry) noexcept;
    void hear_released(std::uint64_t total) noexcept;
    void complete(std::uint64_t total) noexcept;
    Posted refuse_as_full() noexcept;
    void break_with(Errc error) noexcept;
    void set_watching(bool watching) noexcept {
        watching_ = watching;
        control_.watching.store(watching ? 1 : 0, std::memory_order_relaxed);
    }

    // What an idle poll reads comes first.
    State state_ = State::open;
    std::atomic<bool> attached_{false};
    bool watching_ = false;
    bool owes_sent_ = false;
    /// The last header's count. It waits for the next poll, so as not to delay the frame's answer.
    std::optional<std::uint16_t> announced_;
    std::uint32_t idle_polls_ = 0;
    std::uint32_t patience_ = 0;  ///< Polls to wait for a reply before reading the peer's count.
    const LaneControl* peer_control_ = nullptr;
    RingReader incoming_;
    RingWriter outgoing_;

    ShmQueue& queue_;
    LaneControl& control_;
    void* owner_ = nullptr;
    std::uint32_t sent_frames_ = 0;  ///< Completed, and not yet reported.
    std::uint32_t exchanges_ = 0;    ///< Frames in a row that each followed just one from the peer.
    std::uint32_t heard_ = 0;        ///< Frames that have come since the last was sent.
    bool refused_ = false;           ///< The caller waits for room.
    bool stopped_reading_ = false;
    Errc error_ = Errc::ok;
    std::uint32_t grants_ = 0;
    std::span<const std::byte> peer_heap_;
    Doorbell peer_doorbell_;
    BounceSpace::Holds holds_;

    std::uint64_t released_at_close_ = 0;
    std::uint32_t slot_;
    std::uint32_t first_mark_;
    SharedFile file_;
    PeerLane peer_;
};

}  // namespace ulnet::driver::shm
