#include "shm/queue.hpp"

#include <linux/membarrier.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fmt/core.h>

#include "base/log.hpp"

namespace ulnet::driver::shm {
namespace {

constexpr std::uint32_t looks_per_entry_sent = 4;
// All in polls.
constexpr std::uint32_t hot_for = 2048, grace = 512, sweep_interval = 1024;

bool run_membarrier(int command) noexcept { return ::syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Result<std::unique_ptr<ShmQueue>> ShmQueue::create(Heap& heap, int help_fd) {
    if (!run_membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)) {
        return fail_with_errno("use the membarrier system call, which shm needs");
    }
    auto file =
        SharedFile::create("ulnet-doorbell", sizeof(DoorbellPage), SharedFile::Peers::write);
    if (!file) return fail(file.error());
    if (auto done = file->populate(0, sizeof(DoorbellPage)); !done) return fail(done.error());
    FileDescriptor wake{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (!wake) return fail_with_errno("create an eventfd");
    return std::make_unique<ShmQueue>(heap, help_fd, std::move(*file), std::move(wake));
}

ShmQueue::ShmQueue(Heap& heap, int help_fd, SharedFile doorbell_file, FileDescriptor wake)
    : doorbell_{doorbell_file.mapping, wake.get()},
      heap_bytes_{heap.bytes()},
      lanes_(DoorbellPage::slots),
      heap_{heap},
      help_fd_{help_fd},
      doorbell_file_{std::move(doorbell_file)},
      wake_{std::move(wake)},
      managements_doorbell_{doorbell_} {}

Result<std::uint32_t> ShmQueue::take_slot() {
    if (!free_slots_.empty()) {
        const std::uint32_t slot = free_slots_.back();
        free_slots_.pop_back();
        return slot;
    }
    if (next_slot_ < DoorbellPage::slots) return next_slot_++;
    return fail(Errc::exhausted, fmt::format("a shard can have at most {} shm connections on an "
                                             "interface; use more shards",
                                             DoorbellPage::slots - 1));
}

Outcome<std::byte*> ShmQueue::bounce_memory() noexcept {
    switch (bounce_.load(std::memory_order_acquire)) {
        case Bounce::present:
            return bounce_buffer_.data();
        case Bounce::unobtainable:
            bounce_.store(Bounce::absent);
            return tl::unexpected{Errc::out_of_memory};
        case Bounce::absent:
            bounce_.store(Bounce::wanted);
            ::eventfd_write(help_fd_, 1);
            break;
        case Bounce::wanted:
            break;
    }
    return tl::unexpected{Errc::exhausted};
}

void ShmQueue::help() {
    if (bounce_.load() != Bounce::wanted) return;
    auto buffer = heap_.reserve(BounceSpace::size);
    if (buffer) {
        bounce_buffer_ = std::move(*buffer);
    } else {
        log::error("shm cannot send from memory outside the buffer heap: %s",
                   buffer.error().message.c_str());
    }
    bounce_.store(buffer ? Bounce::present : Bounce::unobtainable);
    ring_from_management(own_slot);
}

void ShmQueue::adopt(Lane& lane, void* owner) noexcept {
    auto& own = static_cast<ShmLane&>(lane);
    own.owner_ = owner;
    lanes_[own.slot()] = &own;
    highest_slot_ = std::max(highest_slot_, own.slot());
    if (own.has_work(false)) heat(own);
}

void ShmQueue::drain(Lane& lane) noexcept {
    auto& own = static_cast<ShmLane&>(lane);
    own.state_ = ShmLane::State::draining;
    heat(own);
}

std::size_t ShmQueue::poll(std::span<Completion> out) noexcept {
    if (doorbell_.rung()) answer_doorbell();
    if (++polls_ % sweep_interval == 0) sweep();

    Completion* next = out.data();
    Completion* const end = next + out.size();
    if (owes_woken_ && next != end) {
        owes_woken_ = false;
        *next++ = {.kind = Completion::Kind::woken};
    }
    // A caller that has more to send should not wait for a look at every lane.
    std::uint32_t looks =
        published_ == 0 ? ~0U : looks_per_entry_sent * std::exchange(published_, 0);
    taken_bytes_ = 0;
    for (auto place = hot_.begin(); place != hot_.end();) {
        if (next == end || looks-- == 0 || has_taken_enough()) {
            // The lanes that were not reached go first next time.
            hot_.splice(hot_.end(), hot_, hot_.begin(), place);
            break;
        }
        ShmLane& lane = *place++;
        if (!lane.has_work(true)) {
            if (++lane.idle_polls_ >= hot_for) cool(lane);
            continue;
        }
        lane.idle_polls_ = 0;
        if (!lane.watching_) lane.set_watching(true);
        next = lane.poll(next, end);
        if (lane.state_ == ShmLane::State::drained) {
            leave(lane);
            lanes_[lane.slot()] = nullptr;
        }
    }
    return next - out.data();
}

void ShmQueue::start_watching(ShmLane& lane) noexcept {
    lane.set_watching(true);
    leave(lane);
    hot_.push_back(lane);
}

void ShmQueue::cool(ShmLane& lane) noexcept {
    if (lane.watching_) lane.set_watching(false);
    if (lane.idle_polls_ < hot_for + grace) return;
    leave(lane);
    unsettled_.push_back(lane);
}

void ShmQueue::answer_doorbell() noexcept {
    doorbell_.answer([this](std::uint32_t slot) {
        if (slot == own_slot) resource_freed();
        if (ShmLane* lane = lanes_[slot]; lane != nullptr && lane->has_work(false)) heat(*lane);
    });
}

void ShmQueue::sweep() noexcept {
    swept_slot_ = swept_slot_ < highest_slot_ ? swept_slot_ + 1 : 0;
    ShmLane* lane = lanes_[swept_slot_];
    if (lane != nullptr && !lane->watching_ && lane->has_work(false)) heat(*lane);
}

/// Makes sure that every lane's peer will ring. False if one has work already.
bool ShmQueue::settle_lanes() noexcept {
    if (hot_.empty() && unsettled_.empty()) return true;
    for (ShmLane& lane : hot_) {
        if (lane.has_work(false)) return false;
    }
    for (ShmLane& lane : hot_) lane.set_watching(false);
    if (!run_membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED)) return false;
    unsettled_.splice(unsettled_.end(), hot_);
    while (ShmLane* lane = take_first(unsettled_)) {
        if (lane->has_work(false)) heat(*lane);
    }
    return hot_.empty();
}

bool ShmQueue::arm() noexcept {
    if (owes_woken_ || doorbell_.rung() || !settle_lanes()) return false;
    napping_ = true;
    return doorbell_.begin_nap();
}

void ShmQueue::disarm() noexcept {
    if (std::exchange(napping_, false)) doorbell_.end_nap();
}

}  // namespace ulnet::driver::shm
