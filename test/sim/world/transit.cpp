// Frames, writes and their receipts on the way between two endpoints, in order.

#include <algorithm>
#include <cstring>

#include "sim/world/device.hpp"

namespace ulnet::sim {
namespace {

using Kind = driver::Completion::Kind;

constexpr Tick retransmit_pause = 40ms;

}  // namespace

bool Endpoint::blocked() const {
    return way_.cut || !local.passes_traffic() || !remote.passes_traffic();
}

Tick Endpoint::travel_time() { return way_.latency + fabric.random.between({}, way_.jitter); }

void Endpoint::transmit(std::list<Packet>& packets) {
    if (packets.empty()) return;
    const Tick due = fabric.now() + travel_time();
    for (Packet& packet : packets) packet.due = due;
    if (wire_.empty()) arrival_.set(due);
    wire_.splice(wire_.end(), packets);
}

void Endpoint::await_receipt() {
    if (lends || deaf() || slots_used_ == 0) return;
    retries_exhausted_.set_by(fabric.now() + local.hardware.retry_limit);
}

void Endpoint::deliver() {
    if (wire_.empty()) return;
    if (blocked()) {
        if (stopped_) return wire_.clear();
        for (Endpoint* end : {this, peer_}) end->await_receipt();
        return arrival_.set(fabric.now() + retransmit_pause);
    }
    while (!wire_.empty() && wire_.front().due <= fabric.now()) {
        std::list<Packet> one;
        one.splice(one.end(), wire_, wire_.begin());
        const Packet::Kind kind = one.front().kind;
        // Only `drained` promises that writes have stopped, so they land until then.
        if (kind == Packet::Kind::write) peer_->take_write(one.front());
        if (peer_->deaf()) {
            await_receipt();
        } else if (kind == Packet::Kind::frame) {
            peer_->take_frame(one);
        } else if (kind == Packet::Kind::receipt) {
            peer_->take_receipt(one.front());
        }
    }
    peer_->send_receipt();
    if (!wire_.empty()) arrival_.set(wire_.front().due);
}

void Endpoint::take_frame(std::list<Packet>& from) {
    if (!lends) {
        if (receives_posted_ == 0) {
            require(peer_->scripted || local.hardware.lies,
                    "a frame arrived with no receive buffer posted");
            return peer_->fail(Errc::remote_error);
        }
        --receives_posted_;
        ++frames_to_confirm_;
        ++slots_to_confirm_;
    }
    Packet& packet = from.front();
    packet.buffer = next_name_++;
    inbox_.splice(inbox_.end(), from);
    queue_->complete(*this, {.data = packet.bytes.data(),
                             .length = static_cast<std::uint32_t>(packet.bytes.size()),
                             .buffer = packet.buffer,
                             .kind = Kind::received});
}

void Endpoint::take_write(const Packet& packet) {
    const auto window = std::ranges::find(windows_, packet.sink.key, &Window::key);
    const std::uint64_t offset = packet.sink.address - (std::uint64_t{packet.sink.key} << 32);
    if (!dead_ && window != windows_.end() && window->state != Window::State::pending &&
        offset <= window->bytes.size() && packet.source.size() <= window->bytes.size() - offset) {
        std::memcpy(&window->bytes[offset], packet.source.data(), packet.source.size());
        ++slots_to_confirm_;
    } else if (!deaf()) {
        require(peer_->scripted || local.hardware.lies, "a write arrived outside any live grant");
        sever();
    }
}

void Endpoint::take_receipt(const Packet& packet) {
    retries_exhausted_.cancel();
    queue_->complete(*this, {.length = packet.frames, .kind = Kind::sent}, packet.slots);
}

void Endpoint::send_receipt() {
    for (; !inbox_.empty() && inbox_.front().released; inbox_.pop_front()) {
        ++frames_to_confirm_;
        ++slots_to_confirm_;
    }
    if (deaf() || slots_to_confirm_ == 0) return;
    std::list<Packet> receipt;
    receipt.push_back({.kind = Packet::Kind::receipt,
                       .frames = std::exchange(frames_to_confirm_, 0),
                       .slots = std::exchange(slots_to_confirm_, 0)});
    transmit(receipt);
}

void Endpoint::for_each_unseen_frame(
    const std::function<void(std::span<const std::byte>)>& visit) const {
    for (const std::list<Packet>* packets : {&staged_, &wire_, &std::as_const(peer_->inbox_)}) {
        for (const Packet& packet : *packets) {
            if (packet.kind == Packet::Kind::frame && !packet.seen) visit(packet.bytes);
        }
    }
}

}  // namespace ulnet::sim
