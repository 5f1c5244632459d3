// What a shard may ask of a lane. Nothing leaves before `flush`.

#include <algorithm>
#include <cstring>

#include "sim/world/device.hpp"

namespace ulnet::sim {
namespace {

using driver::Posted;
using Kind = driver::Completion::Kind;

constexpr Tick registration_time = 30us;

bool overlap(std::span<const std::byte> a, std::span<const std::byte> b) {
    const auto at = [](std::span<const std::byte> bytes) {
        return reinterpret_cast<std::uintptr_t>(bytes.data());
    };
    return std::max(at(a), at(b)) < std::min(at(a) + a.size(), at(b) + b.size());
}

}  // namespace

bool Endpoint::on_shard() const {
    return require(adopted_ && queue_ != nullptr, "a lane was used that no shard has") &&
           require(queue_->on_own_thread(), "a lane was used off its shard");
}

bool Endpoint::may_post() const {
    return on_shard() && require(may_send_, "work was posted before `established`") &&
           require(!stopped_, "work was posted after disconnect") &&
           require(open_frame_ == nullptr, "work was posted while a frame was open");
}

bool Endpoint::full() const {
    // An shm ring has room for fewer frames than the protocol may have under way.
    return !failed_ &&
           (slots_used_ >= local.hardware.send_slots || (lends && slots_used_ >= 2 * depth_));
}

void Endpoint::adopt(SimQueue& queue, void* owner) {
    if (!require(&queue == queue_ && !adopted_, "adopt twice, or on another queue")) return;
    adopted_ = true;
    owner_ = owner;
    queue.lanes.push_back(*this);
    if (failed_) queue.complete(*this, {.kind = Kind::failed, .error = Errc::disconnected});
}

void Endpoint::stage() {
    if (!listed<Staged>(*this)) queue_->staged.push_back(*this);
}

void Endpoint::stage(Packet packet) {
    if (failed_) return;
    ++slots_used_;
    staged_.push_back(std::move(packet));
    stage();
}

Posted Endpoint::open_frame(std::byte*& frame) noexcept {
    if (!may_post() || full()) return Posted::lane_full;
    if (!queue_->take(Resource::frames)) return Posted::starved;
    ++frames_held_;
    open_frame_ = std::make_unique_for_overwrite<std::byte[]>(driver::frame_size);
    frame = open_frame_.get();
    return Posted::ok;
}

void Endpoint::send(std::uint32_t length) noexcept {
    if (!on_shard() || !require(open_frame_ != nullptr, "send without an open frame") ||
        !require(length <= driver::frame_size, "a frame is too long")) {
        return;
    }
    const auto frame = std::move(open_frame_);
    if (length == 0) {
        --frames_held_;
        queue_->give_back(Resource::frames, 1);
        return;
    }
    ++frames_sent;
    ++way_.frames;
    fabric.record_frame(*this, {frame.get(), length});
    stage({.kind = Packet::Kind::frame, .bytes = {frame.get(), frame.get() + length}});
}

void Endpoint::release(std::uint32_t buffer) noexcept {
    const auto found = std::ranges::find(inbox_, buffer, &Packet::buffer);
    if (!on_shard() || !require(!draining_, "release after drain") ||
        !require(found != inbox_.end() && found->seen && !found->released,
                 "release of a buffer that the shard does not hold")) {
        return;
    }
    std::memset(found->bytes.data(), 0xdd, found->bytes.size());
    if (!lends) {
        inbox_.erase(found);
        ++receives_staged_;
        return stage();
    }
    found->bytes = {};
    found->released = true;
    send_receipt();
}

Posted Endpoint::grant(const driver::Memory& memory, driver::Grant& grant) noexcept {
    if (!may_post() || !require(device_->holds(memory), "a grant of memory that its key lacks")) {
        return Posted::lane_full;
    }
    auto window = std::ranges::find(windows_, grant.slot, &Window::key);
    if (grant.slot == 0) {
        if (!lends && full()) return Posted::lane_full;
        if (!queue_->take(Resource::windows)) return Posted::starved;
        grant.slot = next_name_++;
        window = windows_.insert(
            windows_.end(),
            {&grant, {memory.data, memory.length}, grant.slot, Window::State::pending});
        if (local.hardware.slow_grants) {
            window->ready_at = fabric.now() + registration_time;
            fabric.clock.after(registration_time, [this] {
                if (queue_ != nullptr) queue_->wake();
            });
        }
    } else if (!require(window != windows_.end() && window->grant == &grant &&
                            window->state == Window::State::pending,
                        "a grant was made twice, or has moved")) {
        return Posted::lane_full;
    }
    if (fabric.now() < window->ready_at) return Posted::pending;
    window->state = Window::State::open;
    grant.sink = {std::uint64_t{grant.slot} << 32, grant.slot};
    return Posted::ok;
}

Posted Endpoint::revoke(driver::Grant& grant) noexcept {
    const auto window = std::ranges::find(windows_, grant.slot, &Window::key);
    if (!may_post() || !require(window != windows_.end() && window->grant == &grant,
                                "revoke of a grant that the lane does not have")) {
        return Posted::ok;
    }
    if (!lends && full()) return Posted::lane_full;
    grant.slot = 0;
    if (!local.hardware.slow_revocations) {
        windows_.erase(window);
        queue_->give_back(Resource::windows, 1);
        return Posted::ok;
    }
    // Revocations end in the order of the calls, which is then their order here.
    window->state = Window::State::revoking;
    std::rotate(window, window + 1, windows_.end());
    ++revocations_staged_;
    stage();
    return Posted::pending;
}

Posted Endpoint::write(const driver::Memory& source, driver::Sink sink) noexcept {
    if (!may_post() || !require(source.length > 0, "an empty write") ||
        !require(device_->holds(source), "a write from memory that its key lacks") || full()) {
        return Posted::lane_full;
    }
    sources_.push_back({{source.data, source.length}, frames_sent + 1, 0});
    stage({.kind = Packet::Kind::write, .source = sources_.back().bytes, .sink = sink});
    return Posted::ok;
}

Posted Endpoint::lend(std::span<const std::byte> source, std::uint64_t& loan) noexcept {
    if (!on_shard() || !require(lends && open_frame_ != nullptr, "lend out of turn") ||
        !queue_->take(Resource::loans)) {
        return Posted::starved;
    }
    loan = next_name_++;
    sources_.push_back({source, frames_sent + 1, loan});
    return Posted::ok;
}

const std::byte* Endpoint::borrow(std::uint64_t loan, std::uint32_t length) noexcept {
    if (!on_shard() || !require(lends, "borrow on a device that does not lend")) return nullptr;
    if (!lender_alive()) {
        static const Bytes reused(max_payload, std::byte{0xdd});
        return length <= reused.size() ? reused.data() : nullptr;
    }
    const auto found = std::ranges::find(peer_->sources_, loan, &Source::loan);
    const bool lent = loan != 0 && found != peer_->sources_.end() && length <= found->bytes.size();
    require(lent || peer_->scripted, "borrow of what was not lent");
    return lent ? found->bytes.data() : nullptr;
}

bool Endpoint::lender_alive() noexcept { return peer_ != nullptr && !peer_->stopped_; }

void Endpoint::flush() {
    receives_posted_ += std::exchange(receives_staged_, 0);
    transmit(staged_);
    if (revocations_staged_ == 0) return;
    fabric.clock.after(registration_time, [this, count = std::exchange(revocations_staged_, 0)] {
        if (!deaf()) queue_->complete(*this, {.length = count, .kind = Kind::revoked});
    });
}

void Endpoint::drain() {
    if (!on_shard() || !require(stopped_ && !draining_, "drain twice, or before disconnect"))
        return;
    draining_ = true;
    fabric.clock.after(local.hardware.drain_time, [this] {
        if (queue_ != nullptr) queue_->complete(*this, {.kind = Kind::drained});
    });
}

void Endpoint::fail(Errc error) {
    if (deaf()) return;
    failed_ = true;
    staged_.clear();
    wire_.clear();
    if (adopted_) queue_->complete(*this, {.kind = Kind::failed, .error = error});
}

void Endpoint::end_sources(std::uint64_t last_frame) {
    std::erase_if(sources_, [&](const Source& source) {
        if (source.frame > last_frame) return false;
        if (source.loan != 0) queue_->give_back(Resource::loans, 1);
        return true;
    });
}

void Endpoint::void_memory() {
    end_sources(frames_sent + 1);
    queue_->give_back(Resource::windows, windows_.size());
    queue_->give_back(Resource::frames, std::exchange(frames_held_, 0));
    windows_.clear();
}

void Endpoint::completion_taken(const driver::Completion& completion, unsigned slots) {
    if (completion.kind == Kind::received) {
        std::ranges::find(inbox_, completion.buffer, &Packet::buffer)->seen = true;
    } else if (completion.kind == Kind::sent) {
        slots_used_ -= slots;
        frames_held_ -= completion.length;
        frames_completed_ += completion.length;
        queue_->give_back(Resource::frames, completion.length);
        end_sources(frames_completed_);
    } else if (completion.kind == Kind::revoked) {
        for (std::uint32_t i = 0; i < completion.length; ++i) {
            windows_.erase(std::ranges::find(windows_, Window::State::revoking, &Window::state));
        }
        queue_->give_back(Resource::windows, completion.length);
    } else if (completion.kind == Kind::drained) {
        void_memory();
        drained_ = true;
        owner_ = nullptr;
        leave<OnQueue>(*this);
        leave<Staged>(*this);
    }
}

bool Endpoint::exposes(std::span<const std::byte> bytes) const {
    const auto covers = [&](const auto& each) { return overlap(each.bytes, bytes); };
    return std::ranges::any_of(windows_, covers) || std::ranges::any_of(sources_, covers);
}

}  // namespace ulnet::sim
