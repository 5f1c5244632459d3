#pragma once

/// \file
/// What the lanes of one queue share, and the chores that a shard leaves to management.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/list.hpp"
#include "base/log.hpp"
#include "rdmacm/adapter.hpp"
#include "rdmacm/descriptors.hpp"
#include "rdmacm/mailbox.hpp"

namespace ulnet::driver::rdmacm {

class LaneCore;
class Pools;
struct Window;

/// Work that may block. It goes to management, and comes back to `pools` when it is done.
struct Chore {
    enum class Kind : std::uint8_t {
        more_frames,
        more_windows,
        expose,  ///< Register `window`'s bytes for the peer.
        retire,  ///< End the peer's access through `window`, without the help of its QP.
        stop,    ///< Reset `lane`'s QP.
    };
    Kind kind;
    Window* window = nullptr;
    LaneCore* lane = nullptr;
    Pools* pools = nullptr;
    Chore* next = nullptr;
};

/// A registered buffer of `frame_size` bytes to send from.
struct Frame {
    std::byte* data = nullptr;
    std::uint32_t key = 0;
    Frame* next = nullptr;
};

/// What stands behind one grant: a type 2 memory window, or else a registration of its own.
struct Window : Hook<> {
    MwHandle memory_window;
    std::uint32_t slot = 0;
    LaneCore* lane = nullptr;
    Window* next = nullptr;
    Chore retire{.kind = Chore::Kind::retire, .window = this};

    // Only on a device without memory windows.
    enum class Exposure : std::uint8_t { asked, made, withdrawn };
    Chore expose{.kind = Chore::Kind::expose, .window = this};
    std::span<std::byte> bytes;
    Exposure exposure = Exposure::asked;  ///< The shard's.
    MrHandle registration;                ///< Management's.
    std::uint32_t key = 0;                ///< With `error`, the answer to `expose`.
    Errc error = Errc::ok;
};

/// Does the chores of all of a device's queues, in the order asked.
class Steward {
public:
    explicit Steward(Adapter& adapter) : adapter_{adapter} {}

    /// From any shard.
    void ask(Chore& chore) noexcept {
        chores_.post(chore);
        bell_.ring();
    }

    int fd() const noexcept { return bell_.fd(); }
    /// False if the device failed to stop a QP.
    [[nodiscard]] bool work();

private:
    void retire(Window& window);
    /// Answers those that it can, in order.
    void expose_waiting();

    Adapter& adapter_;
    Mailbox<Chore> chores_;
    Bell bell_;
    std::deque<Window*> unexposed_;  ///< They wait for others to give locked memory back.
    unsigned exposed_ = 0;
    log::Limited warnings_;
};

/// One queue's send frames and windows. They grow when lanes come and when they run out.
class Pools {
public:
    Pools(Adapter& adapter, Steward& steward) : adapter_{adapter}, steward_{steward} {}

    // The shard's side.

    Frame* take_frame() noexcept {
        if (free_frames_ == nullptr && !restock_frames()) return nullptr;
        Frame* frame = free_frames_;
        free_frames_ = frame->next;
        return frame;
    }
    void give_frame(Frame& frame) noexcept { frame.next = std::exchange(free_frames_, &frame); }

    /// Windows take turns, so a key comes round again as late as its 8 bits allow.
    Window* take_window() noexcept;
    void give_window(Window& window) noexcept { free_windows_.push_back(window); }
    Window& window(std::uint32_t slot) noexcept {
        return (*windows_[(slot - 1) / batch])[(slot - 1) % batch];
    }

    void ask(Chore& chore) noexcept {
        chore.pools = this;
        steward_.ask(chore);
    }
    Mailbox<Chore>& answers() noexcept { return answers_; }
    /// Rings with every answer.
    const Bell& bell() const noexcept { return bell_; }
    /// Takes the answer to `more_frames` or `more_windows`.
    void restocked(const Chore& chore) noexcept;

    // Management's side.

    /// Makes the first frames and windows.
    Result<> open();
    /// Allows for a lane that may hold `frames` frames at once.
    void add_lane(unsigned frames);
    void remove_lane(unsigned frames) noexcept { frames_wanted_ -= frames; }
    /// Answers `more_frames` or `more_windows`. If there can be no more, the answer waits for
    /// the next lane, so that the shard does not keep asking.
    void grow(Chore& chore);
    void answer(Chore& chore) noexcept {
        answers_.post(chore);
        bell_.ring();
    }

    static constexpr unsigned max_frames = 4096, max_windows = 16384;

private:
    static constexpr unsigned batch = 64;

    struct FrameBatch {
        PinnedBuffer memory;
        std::array<Frame, batch> frames;
    };

    bool restock_frames() noexcept;
    void restock_windows() noexcept;
    Result<> add_frames();
    Result<> add_windows();

    Frame* free_frames_ = nullptr;
    Mailbox<Chore> answers_;
    List<Window> free_windows_;
    bool asked_for_frames_ = false, asked_for_windows_ = false;
    Chore more_frames_{.kind = Chore::Kind::more_frames};
    Chore more_windows_{.kind = Chore::Kind::more_windows};
    Mailbox<Frame> new_frames_;
    Mailbox<Window> new_windows_;
    Bell bell_;

    Adapter& adapter_;
    Steward& steward_;
    std::deque<FrameBatch> frames_;
    std::array<std::unique_ptr<std::array<Window, batch>>, max_windows / batch> windows_;
    std::size_t window_count_ = 0;
    std::size_t frames_wanted_ = 0;
    std::vector<Chore*> unanswered_;
};

}  // namespace ulnet::driver::rdmacm
