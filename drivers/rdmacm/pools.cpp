#include "rdmacm/pools.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "rdmacm/lane_core.hpp"

namespace ulnet::driver::rdmacm {

bool Steward::work() {
    bell_.silence();
    bool healthy = true;
    chores_.collect([&](Chore& chore) {
        switch (chore.kind) {
            case Chore::Kind::more_frames:
            case Chore::Kind::more_windows:
                return chore.pools->grow(chore);
            case Chore::Kind::expose:
                return unexposed_.push_back(chore.window);
            case Chore::Kind::retire:
                retire(*chore.window);
                break;
            case Chore::Kind::stop:
                healthy &= change_state(*chore.lane->qp(), IBV_QPS_RESET);
                break;
        }
        chore.pools->answer(chore);
    });
    adapter_.retry_unpinning();
    expose_waiting();
    return healthy;
}

void Steward::retire(Window& window) {
    if (adapter_.has_windows()) {
        // Only its QP could invalidate it, but destroying it needs nobody.
        window.memory_window.reset();
        window.memory_window = adapter_.make_window();
    } else if (window.registration) {
        window.registration.reset();
        --exposed_;
    } else {
        std::erase(unexposed_, &window);
    }
}

void Steward::expose_waiting() {
    for (; !unexposed_.empty(); unexposed_.pop_front()) {
        Window& window = *unexposed_.front();
        auto registration = adapter_.pin(
            window.bytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, "a transfer's sink");
        if (registration) {
            window.registration = std::move(*registration);
            window.key = window.registration->rkey;
            window.error = Errc::ok;
            ++exposed_;
        } else if (registration.error().code == Errc::memory_lock_limit && exposed_ != 0) {
            return;
        } else {
            warnings_.warning(std::chrono::steady_clock::now().time_since_epoch(), "%s",
                              registration.error().message.c_str());
            window.error = registration.error().code;
        }
        window.expose.pools->answer(window.expose);
    }
}

Window* Pools::take_window() noexcept {
    if (free_windows_.empty()) restock_windows();
    return take_first(free_windows_);
}

bool Pools::restock_frames() noexcept {
    new_frames_.collect([this](Frame& frame) { give_frame(frame); });
    if (free_frames_ == nullptr && !std::exchange(asked_for_frames_, true)) ask(more_frames_);
    return free_frames_ != nullptr;
}

void Pools::restock_windows() noexcept {
    new_windows_.collect([this](Window& window) { give_window(window); });
    if (free_windows_.empty() && !std::exchange(asked_for_windows_, true)) ask(more_windows_);
}

void Pools::restocked(const Chore& chore) noexcept {
    (&chore == &more_frames_ ? asked_for_frames_ : asked_for_windows_) = false;
}

Result<> Pools::open() {
    return add_frames().and_then([this] { return add_windows(); });
}

void Pools::add_lane(unsigned frames) {
    frames_wanted_ += frames;
    for (Chore* chore : std::exchange(unanswered_, {})) grow(*chore);
}

void Pools::grow(Chore& chore) {
    const bool grown =
        &chore == &more_frames_
            ? frames_.size() * batch < std::min<std::size_t>(frames_wanted_, max_frames) &&
                  add_frames()
            : window_count_ < max_windows && add_windows();
    if (grown) return answer(chore);
    unanswered_.push_back(&chore);
}

Result<> Pools::add_frames() {
    auto memory = adapter_.allocate(batch * frame_size, "send buffers");
    if (!memory) return fail(memory.error());
    FrameBatch& added = frames_.emplace_back(FrameBatch{.memory = std::move(*memory)});
    std::byte* data = added.memory.buffer.data();
    for (Frame& frame : added.frames) {
        frame = {std::exchange(data, data + frame_size), added.memory.registration->lkey};
        new_frames_.post(frame);
    }
    return {};
}

Result<> Pools::add_windows() {
    auto added = std::make_unique<std::array<Window, batch>>();
    for (Window& window : *added) {
        if (adapter_.has_windows() && !(window.memory_window = adapter_.make_window())) {
            return fail(system_error("make memory windows"));
        }
    }
    for (Window& window : *(windows_[window_count_ / batch] = std::move(added))) {
        window.slot = static_cast<std::uint32_t>(++window_count_);
        new_windows_.post(window);
    }
    return {};
}

}  // namespace ulnet::driver::rdmacm
