#include "shm/channel.hpp"

#include <sys/epoll.h>

#include <algorithm>

#include "shm/device.hpp"

namespace ulnet::driver::shm {

Result<std::unique_ptr<ShmChannel>> ShmChannel::open(ShmDevice& device, OwnSocket socket,
                                                     const SocketName* peer_name) {
    auto channel = std::make_unique<ShmChannel>(device, std::move(socket));
    if (!device.watch(EPOLL_CTL_ADD, channel->socket_.get(), EPOLLIN | EPOLLONESHOT,
                      channel.get())) {
        return fail_with_errno("watch a socket for shm");
    }
    channel->state_ = peer_name != nullptr ? State::dialling : State::awaiting_request;
    if (peer_name != nullptr) channel->peer_name_ = *peer_name;
    channel->proceed();
    return channel;
}

ShmChannel::ShmChannel(ShmDevice& device, OwnSocket socket)
    : device_{device}, socket_{std::move(socket)} {}

ShmChannel::~ShmChannel() {
    if (device_.inherited()) return;
    // Closing is not enough while a child that has yet to exec holds the socket too.
    disconnect();
    device_.watch(EPOLL_CTL_DEL, socket_.get(), 0, nullptr);
}

Result<Lane*> ShmChannel::create(unsigned shard, unsigned depth) {
    assert(!lane_);
    queue_ = &device_.queue(shard);
    auto lane = ShmLane::create(*queue_, depth);
    if (!lane) return fail(lane.error());
    lane_ = std::move(*lane);
    if (offered_) lane_->attach(*std::exchange(offered_, std::nullopt));
    return lane_.get();
}

void ShmChannel::connect(std::span<const std::byte> private_data) {
    offer_lane(Greeting::Kind::connect, private_data, State::awaiting_answer);
}

void ShmChannel::accept(std::span<const std::byte> private_data) {
    offer_lane(Greeting::Kind::accept, private_data, State::awaiting_ready);
}

void ShmChannel::reject(std::span<const std::byte> private_data) {
    if (state_ == State::idle) greet(Greeting::Kind::reject, private_data, State::closed);
    state_ = State::closed;
}

void ShmChannel::disconnect() {
    if (lane_) lane_->give_up();
    ::shutdown(socket_.get(), SHUT_RDWR);
    enter(State::closed);
}

void ShmChannel::offer_lane(Greeting::Kind kind, std::span<const std::byte> private_data,
                            State next) {
    assert(lane_);
    if (state_ != State::idle) return;
    lane_file_ = lane_->take_file();
    unsent_files_ = {lane_file_.get(), queue_->doorbell_fd(), queue_->wake_fd(), device_.heap_fd()};
    greet(kind, private_data, next);
}

void ShmChannel::greet(Greeting::Kind kind, std::span<const std::byte> private_data, State next) {
    assert(private_data.size() <= accept_room);
    state_ = next;
    unsent_ = Greeting{.kind = kind};
    if (lane_) {
        unsent_->slot = lane_->slot();
        unsent_->first_mark = lane_->first_mark();
    }
    std::copy(private_data.begin(), private_data.end(), unsent_->private_data.begin());
    proceed();
}

void ShmChannel::proceed() {
    const bool dialling = state_ == State::dialling;
    if (!dialling && !unsent_) return;
    const auto done = dialling ? dial(socket_.get(), peer_name_)
                               : send_greeting(socket_.get(), *unsent_, unsent_files_);
    if (!done) {
        return done.error() == Errc::exhausted ? device_.retry_soon(*this)
                                               : fail_with(done.error());
    }
    unsent_.reset();
    unsent_files_.clear();
    lane_file_ = {};
    if (dialling) enter(State::dialled);
}

/// The socket is watched for one event at a time. An event that is due needs no queue: asking
/// whether the socket is writable brings `step` at once.
void ShmChannel::enter(State state) {
    state_ = state;
    if (state == State::failing || state == State::closed) {
        unsent_.reset();
        leave(*this);
    }
    if (state == State::closed) return;
    const bool due = state == State::dialled || state == State::failing;
    device_.watch(EPOLL_CTL_MOD, socket_.get(), (due ? EPOLLOUT : EPOLLIN) | EPOLLONESHOT, this);
}

void ShmChannel::fail_with(Errc error) {
    error_ = error;
    enter(State::failing);
}

bool ShmChannel::step(DeviceEvent& event) {
    if (state_ == State::dialling || state_ == State::closed) return false;
    if (state_ == State::dialled) {
        enter(State::idle);
        event = {.kind = DeviceEvent::Kind::resolved, .channel = this};
        return true;
    }
    if (state_ != State::failing) {
        auto received = receive_greeting(socket_.get());
        const auto kind = received ? hear(*received) : tl::unexpected{received.error()};
        if (kind) {
            enter(state_);
            event = {.kind = *kind, .channel = this};
            event.private_data = received->greeting.private_data;
            return true;
        }
        if (kind.error() == Errc::exhausted) {
            enter(state_);
            return false;
        }
        error_ = kind.error();
        if (!received) device_.explain(error_);
    }
    enter(State::closed);
    event = {.kind = DeviceEvent::Kind::failed, .channel = this, .error = error_};
    return true;
}

Outcome<DeviceEvent::Kind> ShmChannel::hear(ReceivedGreeting& received) {
    const auto kind = received.greeting.kind;
    if (state_ == State::awaiting_request && kind == Greeting::Kind::connect) {
        if (const auto taken = take_offer(received); !taken) return tl::unexpected{taken.error()};
        state_ = State::idle;
        return DeviceEvent::Kind::request;
    }
    if (state_ == State::awaiting_answer && kind == Greeting::Kind::accept && !unsent_) {
        if (const auto taken = take_offer(received); !taken) return tl::unexpected{taken.error()};
        greet(Greeting::Kind::ready, {}, State::established);
        return DeviceEvent::Kind::established;
    }
    if (state_ == State::awaiting_answer && kind == Greeting::Kind::reject) {
        state_ = State::closed;
        return DeviceEvent::Kind::rejected;
    }
    if (state_ == State::awaiting_ready && kind == Greeting::Kind::ready) {
        state_ = State::established;
        return DeviceEvent::Kind::established;
    }
    return tl::unexpected{Errc::malformed};
}

Outcome<> ShmChannel::take_offer(ReceivedGreeting& offer) {
    auto peer = device_.peer_maps().map(offer);
    if (!peer) {
        device_.warn(peer.error().message);
        return tl::unexpected{peer.error().code};
    }
    if (lane_) {
        lane_->attach(std::move(*peer));
    } else {
        offered_ = std::move(*peer);
    }
    return {};
}

}  // namespace ulnet::driver::shm
