#include "shm/lane.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include <fmt/core.h>

#include "shm/queue.hpp"

namespace ulnet::driver::shm {
namespace {

/// Longer than a round trip, and well short of the time for which an idle lane stays hot.
constexpr std::uint32_t reply_patience = 512;
/// Writes give no completion, so they need a bound of their own in each poll.
constexpr unsigned writes_per_poll = 16;

std::span<std::byte> ring_of(const Mapping& file) {
    return file.bytes().subspan(sizeof(LaneControl));
}

LaneControl& control_of(const Mapping& file) {
    return *reinterpret_cast<LaneControl*>(file.bytes().data());
}

}  // namespace

Result<std::unique_ptr<ShmLane>> ShmLane::create(ShmQueue& queue, unsigned depth) {
    // `depth` of the largest frames fit, and one entry's room always stays free.
    const std::size_t ring = (std::max(depth, 1U) + std::size_t{1}) * max_entry_lines * cache_line;
    const std::size_t size = round_up(sizeof(LaneControl) + ring, page_size());
    if (size > max_lane_file) {
        return fail(Errc::too_large, fmt::format("an shm ring cannot be {} frames deep", depth));
    }
    auto file = SharedFile::create("ulnet-lane", size, SharedFile::Peers::read);
    if (!file) return fail(file.error());
    if (auto populated = file->populate(0, size); !populated) return fail(populated.error());
    const auto slot = queue.take_slot();
    if (!slot) return fail(slot.error());
    return std::make_unique<ShmLane>(queue, std::move(*file), *slot, queue.random_mark());
}

ShmLane::ShmLane(ShmQueue& queue, SharedFile file, std::uint32_t slot, std::uint32_t first_mark)
    : outgoing_{ring_of(file.mapping), first_mark},
      queue_{queue},
      control_{control_of(file.mapping)},
      slot_{slot},
      first_mark_{first_mark},
      file_{std::move(file)} {}

ShmLane::~ShmLane() {
    if (!file_.mapping.inherited()) give_up();
    queue_.return_slot(slot_);
}

void ShmLane::attach(PeerLane peer) {
    peer_ = std::move(peer);
    peer_control_ = &control_of(peer_.file);
    incoming_ = RingReader{ring_of(peer_.file), peer_.first_mark};
    peer_heap_ = peer_.queue->heap.bytes();
    peer_doorbell_ = Doorbell{peer_.queue->doorbell, peer_.queue->wake.get()};
    attached_.store(true, std::memory_order_release);
    queue_.ring_from_management(slot_);
}

void ShmLane::give_up() noexcept {
    if (control_.gave_up.load() != 0) return;
    if (attached()) released_at_close_ = peer_control_->released.load();
    control_.gave_up.store(1);
}

Posted ShmLane::open_frame(std::byte*& frame) noexcept {
    frame = outgoing_.open(frame_size);
    if (frame == nullptr) {
        frame = queue_.discarded_frame();
        return refuse_as_full();
    }
    outgoing_.claim_next_line();
    return Posted::ok;
}

void ShmLane::send(std::uint32_t length) noexcept {
    if (length == 0) {
        // What was lent for this frame must not wait for another.
        for (auto& until : holds_.until) until = std::min(until, outgoing_.entered());
        return_bounce_space(outgoing_.released());
        return;
    }
    publish(EntryKind::frame, length);
    // In a conversation the reply will say that this frame was released. Reading the peer's count
    // meanwhile would put two more cache misses in that reply's way.
    exchanges_ = std::exchange(heard_, 0) == 1 ? exchanges_ + 1 : 0;
    patience_ = conversing() ? reply_patience : 0;
}

void ShmLane::publish(EntryKind kind, std::uint32_t length) noexcept {
    if (state_ != State::open) return;
    const bool has_peer = attached();
    outgoing_.publish(kind, length, has_peer ? incoming_.released() : 0);
    if (has_peer) tell_peer();
    queue_.note_published(*this);
}

void ShmLane::release(std::uint32_t buffer) noexcept {
    if (!incoming_.release(buffer)) return;
    control_.released.store(incoming_.released(), std::memory_order_release);
    tell_peer();
}

void ShmLane::tell_peer() noexcept {
    // The processor may still make this load before the caller's store. The peer allows for that:
    // see ShmQueue.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (peer_control_->watching.load(std::memory_order_relaxed) == 0) {
        peer_doorbell_.ring(peer_.slot);
    }
}

Posted ShmLane::grant(const Memory& memory, Grant& grant) noexcept {
    if (!queue_.grants().add(*this, memory, grant)) return queue_.refuse_as_starved();
    ++grants_;
    return Posted::ok;
}

Posted ShmLane::revoke(Grant& grant) noexcept {
    if (grant.slot == 0) return Posted::ok;
    queue_.grants().remove(grant);
    --grants_;
    queue_.resource_freed();
    return Posted::ok;
}

Posted ShmLane::write(const Memory& source, Sink sink) noexcept {
    std::byte* payload = outgoing_.open(sizeof(WriteRequest));
    if (payload == nullptr) return refuse_as_full();
    WriteRequest request{0, sink.address, sink.key, source.length};
    const Posted lent = lend({source.data, source.length}, request.loan);
    if (lent != Posted::ok) return lent;
    std::memcpy(payload, &request, sizeof request);
    publish(EntryKind::write, sizeof request);
    return Posted::ok;
}

Posted ShmLane::lend(std::span<const std::byte> source, std::uint64_t& loan) noexcept {
    const auto heap = queue_.heap();
    loan = reinterpret_cast<std::uintptr_t>(source.data()) -
           reinterpret_cast<std::uintptr_t>(heap.data());
    if (loan <= heap.size() && source.size() <= heap.size() - loan) return Posted::ok;
    loan = 0;
    return source.empty() ? Posted::ok : bounce(source, loan);
}

Posted ShmLane::bounce(std::span<const std::byte> source, std::uint64_t& loan) noexcept {
    if (source.size() > BounceSpace::slab_size) break_with(Errc::too_large);
    if (state_ != State::open) return Posted::ok;
    const auto memory = queue_.bounce_memory();
    if (!memory) {
        if (memory.error() == Errc::exhausted) return queue_.refuse_as_starved();
        break_with(memory.error());
        return Posted::ok;
    }
    std::size_t offset = 0;
    const Posted room =
        queue_.bounce_space().take(holds_, source.size(), outgoing_.entered() + 1, offset);
    if (room == Posted::lane_full) return refuse_as_full();
    if (room == Posted::starved) return queue_.refuse_as_starved();
    std::memcpy(*memory + offset, source.data(), source.size());
    loan = *memory + offset - queue_.heap().data();
    return Posted::ok;
}

void ShmLane::return_bounce_space(std::uint64_t released) noexcept {
    if (holds_.slab_mask == 0 || !queue_.bounce_space().give_back(holds_, released)) return;
    queue_.resource_freed();
    if (!refused_) return;
    owes_sent_ = true;
    queue_.heat(*this);
}

const std::byte* ShmLane::borrow(std::uint64_t loan, std::uint32_t length) noexcept {
    const bool inside = loan <= peer_heap_.size() && length <= peer_heap_.size() - loan;
    return inside ? peer_heap_.data() + loan : nullptr;
}

bool ShmLane::lender_alive() noexcept {
    // The copy's loads come first. ThreadSanitizer knows no fences, and cannot see the lender.
#ifndef __SANITIZE_THREAD__
    std::atomic_thread_fence(std::memory_order_acquire);
#endif
    return attached() && peer_control_->gave_up.load(std::memory_order_relaxed) == 0;
}

/// A broken lane accepts all work.
Posted ShmLane::refuse_as_full() noexcept {
    if (state_ != State::open) return Posted::ok;
    refused_ = true;
    patience_ = 0;
    return Posted::lane_full;
}

void ShmLane::break_with(Errc error) noexcept {
    if (state_ != State::open) return;
    state_ = State::failing;
    error_ = error;
    queue_.heat(*this);
}

Completion* ShmLane::poll(Completion* out, Completion* end) noexcept {
    if (announced_) hear_released(outgoing_.widen(*std::exchange(announced_, std::nullopt)));
    if (owes_sent_) out = report_sent(out);
    if (state_ == State::open) out = receive(out, end);
    if (owes_sent_ && out != end) out = report_sent(out);
    if (state_ != State::open && out != end) out = wind_down(out);
    return out;
}

Completion* ShmLane::receive(Completion* out, Completion* end) noexcept {
    const Completion* first = out;
    for (unsigned writes = 0; out != end && writes < writes_per_poll && state_ == State::open;) {
        Entry entry{};
        const auto found = incoming_.take(entry);
        if (found == RingReader::Found::malformed) break_with(Errc::malformed);
        if (found != RingReader::Found::entry) {
            // Only with the ring empty, so that no header's count falls far enough behind to wrap.
            if (out == first && patience_ == 0 && !outgoing_.empty() && state_ == State::open) {
                hear_released(peer_control_->released.load(std::memory_order_acquire));
            }
            break;
        }
        announced_ = entry.released;
        if (entry.kind == EntryKind::write) {
            copy_in(entry);
            ++writes;
            continue;
        }
        if (++heard_ > 1) exchanges_ = 0;
        out = report_received(out, entry);
        queue_.note_taken(entry.length);
        // In a conversation nothing follows, and looking would delay the answer.
        if (queue_.has_taken_enough() || conversing()) break;
    }
    return out;
}

void ShmLane::copy_in(const Entry& entry) noexcept {
    WriteRequest request{};
    std::memcpy(&request, entry.data, sizeof request);
    // The compiler may not fetch a field from the peer's memory again once it has been checked.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::byte* sink = queue_.grants().find(*this, {request.address, request.key}, request.length);
    const std::byte* source = borrow(request.loan, request.length);
    if (entry.length != sizeof request || sink == nullptr || source == nullptr) {
        return break_with(Errc::malformed);
    }
    std::memcpy(sink, source, request.length);
    if (!lender_alive()) return break_with(Errc::disconnected);
    release(entry.line);
}

void ShmLane::hear_released(std::uint64_t total) noexcept {
    // A peer that has seen us give up releases frames whose loans it has thrown away.
    if (total != outgoing_.released() && control_.gave_up.load(std::memory_order_relaxed) == 0) {
        complete(total);
    }
}

void ShmLane::complete(std::uint64_t total) noexcept {
    const std::uint64_t before = outgoing_.released();
    const auto frames = outgoing_.complete(total);
    if (!frames) return break_with(Errc::malformed);
    if (outgoing_.released() == before) return;
    sent_frames_ += *frames;
    owes_sent_ = sent_frames_ != 0 || refused_;
    return_bounce_space(outgoing_.released());
}

Completion* ShmLane::report_received(Completion* out, const Entry& entry) noexcept {
    *out = {owner_, entry.data, entry.length, entry.line, Completion::Kind::received};
    return out + 1;
}

Completion* ShmLane::report_sent(Completion* out) noexcept {
    *out = {owner_, nullptr, std::exchange(sent_frames_, 0), 0, Completion::Kind::sent};
    owes_sent_ = refused_ = false;
    return out + 1;
}

Completion* ShmLane::wind_down(Completion* out) noexcept {
    if (state_ == State::failing) {
        state_ = State::failed;
        *out++ = {owner_, nullptr, 0, 0, Completion::Kind::failed, error_};
    } else if (state_ == State::draining) {
        // Frames that have arrived are reported, up to the first write. As nothing is released any
        // more, the ring bounds them.
        if (Entry entry{}; error_ == Errc::ok && attached() && !stopped_reading_) {
            stopped_reading_ =
                incoming_.take(entry) != RingReader::Found::entry || entry.kind != EntryKind::frame;
            if (!stopped_reading_) return report_received(out, entry);
        }
        if (error_ == Errc::ok) complete(released_at_close_);
        if (owes_sent_) return report_sent(out);
        if (grants_ != 0) queue_.grants().remove_all(*this);
        refused_ = false;
        return_bounce_space(std::numeric_limits<std::uint64_t>::max());
        queue_.resource_freed();
        state_ = State::drained;
        *out++ = {owner_, nullptr, 0, 0, Completion::Kind::drained};
    }
    return out;
}

}  // namespace ulnet::driver::shm
