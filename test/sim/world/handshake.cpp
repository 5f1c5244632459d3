// The connection manager. Its packets keep no order, with each other or with frames.

#include <algorithm>

#include "sim/world/device.hpp"

namespace ulnet::sim {
namespace {

using EventKind = driver::DeviceEvent::Kind;

constexpr Tick signal_retry_pause = 200ms;
constexpr unsigned signal_tries = 15;

}  // namespace

Endpoint::Endpoint(SimDevice& device, Port& remote, bool dialled)
    : fabric{remote.fabric},
      local{device.port},
      remote{remote},
      dialled{dialled},
      scripted{device.scripted},
      lends{local.hardware.traits.lends},
      device_{&device},
      way_{fabric.way(local.address, remote.address)},
      step_{dialled ? Step::resolving : Step::ready},
      arrival_{fabric.clock, [this] { deliver(); }},
      retries_exhausted_{fabric.clock, [this] { fail(Errc::unreachable); }} {
    device.endpoints.push_back(*this);
}

bool Endpoint::require(bool holds, const char* otherwise) const {
    if (!holds && !dead_) {
        const Net net = Net::of(NetType::o2ib);
        fabric.fail("%s, towards %s: %s", NidText{Nid::of(net, local.address)}.c_str(),
                    NidText{Nid::of(net, remote.address)}.c_str(), otherwise);
    }
    return holds;
}

bool Endpoint::on_management() const {
    return require(fabric.thread < 0, "a shard used a channel") && !dead_;
}

void Endpoint::inject(EventKind kind, Errc error, std::span<const std::byte> private_data) {
    if (device_ == nullptr) return;
    driver::DeviceEvent event{.kind = kind, .error = error};
    std::ranges::copy(private_data, event.private_data.begin());
    event.privileged_source = remote.hardware.privileged;
    device_->raise(std::move(event), this);
}

void Endpoint::event_taken(EventKind kind) {
    if (kind == EventKind::established) may_send_ = true;
}

void Endpoint::signal(std::function<void()> arrive, Tick delay, unsigned tries) {
    fabric.clock.after(delay + travel_time(), [this, tries, arrive = std::move(arrive)]() mutable {
        if (!blocked()) return arrive();
        if (tries < signal_tries && !dead_)
            signal(std::move(arrive), signal_retry_pause, tries + 1);
    });
}

void Endpoint::resolve() {
    fabric.clock.after(way_.resolve_delay + travel_time(), [this] {
        if (stopped_) return;
        const Errc error = local.link_up() ? way_.resolve_error : Errc::unreachable;
        step_ = error == Errc::ok ? Step::ready : Step::refused;
        inject(error == Errc::ok ? EventKind::resolved : EventKind::failed, error);
    });
}

Result<driver::Lane*> Endpoint::create(unsigned shard, unsigned depth) {
    if (!on_management() || !require(step_ != Step::resolving && queue_ == nullptr && !stopped_,
                                     "create out of turn")) {
        return ulnet::fail(Errc::device_failure, "the simulated device cannot make this lane");
    }
    if (depth > local.hardware.max_depth) {
        return ulnet::fail(Errc::too_large, "the simulated device has no lane so deep");
    }
    if (device_->lanes >= local.hardware.max_lanes) {
        return ulnet::fail(Errc::out_of_memory, "the simulated device has no more lanes");
    }
    ++device_->lanes;
    queue_ = &device_->queue(shard);
    depth_ = depth;
    receives_posted_ = 2 * depth + 2;
    return this;
}

void Endpoint::connect(std::span<const std::byte> private_data) {
    if (!on_management() ||
        !require(dialled && step_ == Step::ready && adopted_ && !stopped_, "connect out of turn") ||
        !require(private_data.size() <= driver::connect_room, "too much data for a connect")) {
        return;
    }
    step_ = Step::handshaking;
    handshake_data_.assign(private_data.begin(), private_data.end());
    ++way_.requests;
    if (!way_.loses_requests) signal([this] { request_arrives(); }, way_.request_delay);
}

void Endpoint::request_arrives() {
    const auto refuse = [this](EventKind kind, Errc error, Bytes data = {}) {
        fabric.clock.after(travel_time(), [=, this, data = std::move(data)] {
            if (stopped_) return;
            step_ = Step::refused;
            inject(kind, error, data);
        });
    };
    if (remote.device == nullptr || !remote.device->listens()) {
        return refuse(EventKind::failed, Errc::no_listener);
    }
    if (way_.stale_refusals > 0) {
        --way_.stale_refusals;
        return refuse(EventKind::stale, Errc::ok);
    }
    if (auto refusal = remote.screen ? remote.screen(handshake_data_) : std::nullopt) {
        return refuse(EventKind::rejected, Errc::ok, std::move(*refusal));
    }
    peer_ = &fabric.make_endpoint(*remote.device, local.address, false);
    peer_->peer_ = this;
    peer_->inject(EventKind::request, Errc::ok, handshake_data_);
    if (stopped_ && !dead_) say_farewell();
}

void Endpoint::accept(std::span<const std::byte> private_data) {
    if (!on_management() ||
        !require(!dialled && step_ == Step::ready && adopted_ && !stopped_, "accept out of turn") ||
        !require(private_data.size() <= driver::accept_room, "too much data for an accept")) {
        return;
    }
    step_ = Step::handshaking;
    handshake_data_.assign(private_data.begin(), private_data.end());
    signal([this] {
        if (peer_->stopped_ || peer_->step_ != Step::handshaking) return;
        peer_->step_ = Step::established;
        peer_->inject(EventKind::established, Errc::ok, handshake_data_);
        peer_->signal([this] { data_arrived(); }, peer_->way_.last_handshake_delay);
    });
}

void Endpoint::reject(std::span<const std::byte> private_data) {
    if (!on_management() ||
        !require(!dialled && step_ == Step::ready && !stopped_, "reject out of turn") ||
        !require(private_data.size() <= driver::reject_room, "too much data for a reject")) {
        return;
    }
    step_ = Step::refused;
    handshake_data_.assign(private_data.begin(), private_data.end());
    signal([this] {
        if (peer_->stopped_) return;
        peer_->step_ = Step::refused;
        peer_->inject(EventKind::rejected, Errc::ok, handshake_data_);
    });
}

void Endpoint::data_arrived() {
    if (dialled || stopped_ || step_ != Step::handshaking) return;
    step_ = Step::established;
    inject(EventKind::established);
}

void Endpoint::say_farewell() {
    if (peer_ == nullptr || step_ == Step::refused) return;
    const Errc why = !dialled && step_ == Step::ready ? Errc::rejected : Errc::disconnected;
    signal([this, why] {
        if (peer_->stopped_) return;
        if (peer_->step_ == Step::handshaking) peer_->step_ = Step::refused;
        peer_->inject(EventKind::failed, why);
    });
}

/// Frames that have left may still arrive, but a write can no longer read its source.
void Endpoint::stop() {
    stopped_ = true;
    staged_.clear();
    wire_.erase(std::ranges::find(wire_, Packet::Kind::write, &Packet::kind), wire_.end());
    retries_exhausted_.cancel();
}

void Endpoint::disconnect() {
    if (!on_management() || stopped_) return;
    require(open_frame_ == nullptr, "disconnect while a frame is open");
    stop();
    say_farewell();
}

void Endpoint::die(bool quietly) {
    if (!stopped_ && !quietly) say_farewell();
    stop();
    dead_ = true;
}

void Endpoint::destroy() {
    require(!adopted_ || drained_, "a channel was destroyed before its lane had drained");
    disconnect();
    if (queue_ != nullptr) --device_->lanes;
    leave<OnDevice>(*this);
    leave<OnQueue>(*this);
    leave<Staged>(*this);
    inbox_.clear();
    windows_.clear();
    sources_.clear();
    channel = nullptr;
    owner_ = nullptr;
    device_ = nullptr;
    queue_ = nullptr;
}

void Endpoint::sever() {
    for (Endpoint* end : {this, peer_}) {
        if (end != nullptr) end->fail(Errc::disconnected);
    }
}

}  // namespace ulnet::sim
