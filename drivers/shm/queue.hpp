#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <random>
#include <span>
#include <vector>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "shm/bounce.hpp"
#include "shm/doorbell.hpp"
#include "shm/grant_table.hpp"
#include "shm/lane.hpp"

namespace ulnet::driver::shm {

/// Polls only its hot lanes. The peer of any other lane rings the doorbell.
///
/// A peer publishes and then reads `watching` with no fence between, so just as a lane cools, each
/// side can miss the other's store. While the queue is awake, it keeps polling the lane for far
/// longer than a store can be delayed, and slowly sweeps all lanes besides. Before it sleeps, it
/// has the kernel run the missing fence in every peer (membarrier), and looks once more.
class ShmQueue final : public Queue {
public:
    // On management's thread.

    /// The queue signals the eventfd `help_fd` when it needs a call of `help`.
    static Result<std::unique_ptr<ShmQueue>> create(Heap& heap, int help_fd);
    ShmQueue(Heap& heap, int help_fd, SharedFile doorbell_file, FileDescriptor wake);

    int doorbell_fd() const noexcept { return doorbell_file_.fd.get(); }
    Result<std::uint32_t> take_slot();
    void return_slot(std::uint32_t slot) { free_slots_.push_back(slot); }
    std::uint32_t random_mark() { return random_(); }
    void ring_from_management(std::uint32_t slot) noexcept { managements_doorbell_.ring(slot); }
    void help();

    // On the shard's thread.

    void adopt(Lane& lane, void* owner) noexcept override;
    void drain(Lane& lane) noexcept override;
    /// Nothing is ever staged.
    void flush() noexcept override {}
    std::size_t poll(std::span<Completion> out) noexcept override;
    bool arm() noexcept override;
    void disarm() noexcept override;
    int wake_fd() const noexcept override { return wake_.get(); }

    // For its lanes.

    void heat(ShmLane& lane) noexcept {
        lane.idle_polls_ = 0;
        if (!lane.watching_) start_watching(lane);
    }
    void note_published(ShmLane& lane) noexcept {
        ++published_;
        heat(lane);
    }
    void note_taken(std::uint32_t length) noexcept { taken_bytes_ += length; }
    /// Two full frames of the shortest messages fill an application's queue of events.
    bool has_taken_enough() const noexcept { return taken_bytes_ > frame_size; }
    std::span<std::byte> heap() const noexcept { return heap_bytes_; }
    GrantTable& grants() noexcept { return grants_; }
    BounceSpace& bounce_space() noexcept { return bounce_space_; }
    /// Most nodes never need it, so it is asked of management on first use: `exhausted` until then.
    Outcome<std::byte*> bounce_memory() noexcept;
    std::byte* discarded_frame() noexcept { return discarded_frame_.data(); }
    Posted refuse_as_starved() noexcept {
        starved_ = true;
        return Posted::starved;
    }
    void resource_freed() noexcept { owes_woken_ |= std::exchange(starved_, false); }

private:
    enum class Bounce : std::uint8_t { absent, wanted, present, unobtainable };
    /// Rung when management has helped.
    static constexpr std::uint32_t own_slot = 0;

    void start_watching(ShmLane& lane) noexcept;
    void cool(ShmLane& lane) noexcept;
    void answer_doorbell() noexcept;
    void sweep() noexcept;
    bool settle_lanes() noexcept;

    Doorbell doorbell_;
    List<ShmLane> hot_;
    List<ShmLane> unsettled_;  ///< No longer polled, but no fence has run since.
    std::uint32_t polls_ = 0;
    std::uint32_t published_ = 0;    ///< Entries, since the last poll.
    std::uint32_t taken_bytes_ = 0;  ///< In this poll.
    bool starved_ = false, owes_woken_ = false, napping_ = false;
    std::span<std::byte> heap_bytes_;
    std::vector<ShmLane*> lanes_;  ///< By slot.
    std::uint32_t highest_slot_ = 0, swept_slot_ = 0;
    GrantTable grants_;
    BounceSpace bounce_space_;
    std::atomic<Bounce> bounce_{Bounce::absent};
    Buffer bounce_buffer_;
    alignas(cache_line) std::array<std::byte, frame_size> discarded_frame_{};

    Heap& heap_;
    int help_fd_;
    SharedFile doorbell_file_;
    FileDescriptor wake_;
    Doorbell managements_doorbell_;
    std::vector<std::uint32_t> free_slots_;
    std::uint32_t next_slot_ = own_slot + 1;
    std::minstd_rand random_{std::random_device{}()};
};

}  // namespace ulnet::driver::shm
