#include "sim/world/raw_peer.hpp"

#include <algorithm>

#include <ulnet/ping.hpp>

#include "sim/world/world.hpp"

namespace ulnet::sim {
namespace {

using State = RawConnection::State;
using wire::LnetType;
using wire::Type;

Bytes encoded(const wire::Message& message) {
    Bytes bytes(wire::max_message_size);
    bytes.resize(wire::encode(message, bytes.data()));
    return bytes;
}

bool costs_credit(const wire::Message& message) {
    return message.type == Type::immediate || message.type == Type::put_req ||
           message.type == Type::get_req ||
           (message.type == Type::noop && message.version == wire::version_1);
}

}  // namespace

bool RawConnection::create(unsigned depth) {
    const auto lane = channel_->create(0, depth);
    if (!lane) return false;
    lane_ = *lane;
    credits = static_cast<int>(depth_ = depth);
    peer_.device_->queue(0).adopt(*lane_, this);
    return true;
}

void RawConnection::accept(std::optional<wire::ConnectionParameters> parameters) {
    const wire::ConnectionParameters given = parameters.value_or(request.parameters);
    accept_bytes(encoded(addressed({.type = Type::connack, .parameters = given})), given.depth);
}

void RawConnection::accept_bytes(std::span<const std::byte> private_data, unsigned depth) {
    if (state == State::connecting && create(depth)) channel_->accept(private_data);
}

void RawConnection::refuse(wire::RejectReason reason, wire::ConnectionParameters offer) {
    refuse({.reason = reason, .incarnation = peer_.incarnation, .parameters = offer});
}

void RawConnection::refuse(const wire::Reject& refusal) {
    if (state != State::connecting) return;
    std::array<std::byte, wire::reject_size> bytes;
    wire::encode(refusal, bytes.data());
    channel_->reject(bytes);
    reject = refusal;
    end(State::rejected);
}

wire::Message RawConnection::addressed(wire::Message message) const {
    message.version = request.version;
    message.source = dialled ? request.source : request.destination;
    message.source_stamp = dialled ? request.source_stamp : peer_.incarnation;
    message.destination = remote();
    message.destination_stamp = remote_stamp_;
    return message;
}

void RawConnection::send(const wire::Message& message) {
    const wire::Message whole = addressed(message);
    if (costs_credit(whole)) --credits;
    send_bytes(encoded(whole));
}

void RawConnection::send_bytes(std::span<const std::byte> frame) {
    std::byte* out = nullptr;
    if (!established() || lane_->open_frame(out) != driver::Posted::ok) return;
    std::ranges::copy(frame, out);
    lane_->send(frame.size());
    peer_.device_->queue(0).flush();
}

void RawConnection::send_lnet(wire::LnetHeader header, std::span<const std::byte> payload) {
    header.payload_length = payload.size();
    send({.type = Type::immediate, .lnet = header, .payload = payload});
}

wire::LnetHeader RawConnection::header(LnetType type, unsigned portal,
                                       std::uint64_t match_bits) const {
    return {.destination = remote(),
            .source = peer_.nid(),
            .destination_pid = lustre_pid,
            .source_pid = lustre_pid,
            .type = type,
            .handle = wire::no_ack,
            .match_bits = match_bits,
            .portal = portal};
}

wire::LnetHeader RawConnection::response_to(const wire::LnetHeader& request, std::uint32_t length) {
    const bool put = request.type == LnetType::put;
    return {.destination = request.source,
            .source = request.destination,
            .destination_pid = request.source_pid,
            .source_pid = lustre_pid,
            .type = put ? LnetType::ack : LnetType::reply,
            .payload_length = put ? 0 : length,
            .handle = request.handle,
            .match_bits = request.match_bits,
            .length = put ? length : 0};
}

wire::Descriptor RawConnection::grant(std::span<std::byte> sink,
                                      std::vector<std::uint32_t> lengths) {
    const auto size = static_cast<std::uint32_t>(sink.size());
    driver::Grant& made = grants_.emplace_back();
    if (lane_->grant({sink.data(), size, {}}, made) != driver::Posted::ok) {
        peer_.world_.fail("a scripted peer could not grant a sink");
    }
    if (lengths.empty()) lengths.push_back(size);
    Bytes& entries = kept_.emplace_back(lengths.size() * wire::fragment_size);
    std::uint64_t address = made.sink.address;
    for (std::size_t i = 0; i < lengths.size(); address += lengths[i++]) {
        const auto entry = std::span{entries}.subspan(i * wire::fragment_size);
        wire::Descriptor::single(made.sink.key, {lengths[i], address},
                                 entry.first<wire::fragment_size>());
    }
    return {made.sink.key, static_cast<std::uint32_t>(lengths.size()), entries.data(),
            std::endian::native};
}

void RawConnection::write(std::span<const std::byte> data, const wire::Descriptor& sink) {
    if (!established()) return;
    Bytes& copy = kept_.emplace_back(data.begin(), data.end());
    const driver::Memory source{copy.data(), static_cast<std::uint32_t>(copy.size()), {}};
    if (lane_->write(source, {sink[0].address, sink.key}) != driver::Posted::ok) {
        peer_.world_.fail("a scripted peer could not write");
    }
    peer_.device_->queue(0).flush();
}

void RawConnection::close() { end(State::closed); }

void RawConnection::end(State how) {
    if (state > State::established) return;
    state = how;
    ended = peer_.world_.now();
    if (lane_ == nullptr) return channel_.reset();
    channel_->disconnect();
    peer_.device_->queue(0).drain(*lane_);
}

std::vector<wire::Message> RawConnection::received(Type type) const {
    std::vector<wire::Message> found = messages;
    std::erase_if(found, [&](const wire::Message& each) { return each.type != type; });
    return found;
}

void RawConnection::take(std::span<const std::byte> frame) {
    if (peer_.on_frame && peer_.on_frame(*this, frame)) return;
    const auto message = wire::decode(kept_.emplace_back(frame.begin(), frame.end()));
    if (!message) return peer_.world_.fail("a stock peer was sent %s", message.error());
    credits += message->credits;
    if (costs_credit(*message)) ++owed;
    if (!answer_discovery(*message)) {
        messages.push_back(*message);
        if (peer_.on_message) peer_.on_message(*this, *message);
    }
    if (peer_.returns_credits && owed >= (depth_ + 1) / 2) {
        send({.type = Type::noop, .credits = static_cast<std::uint8_t>(std::exchange(owed, 0))});
    }
}

bool RawConnection::answer_discovery(const wire::Message& message) {
    const wire::LnetHeader& asked = message.lnet;
    const bool get = asked.type == LnetType::get;
    if (!peer_.answers_discovery || message.type != Type::immediate ||
        (!get && asked.type != LnetType::put) || asked.portal != ping_portal ||
        asked.match_bits != ping_match_bits || asked.destination != peer_.nid()) {
        return false;
    }
    Bytes info;
    if (get) {
        info.resize(wire::ping_info_size(peer_.ping_interfaces.size()));
        wire::encode_ping_info(peer_.ping_features, 1, peer_.ping_interfaces, info.data());
        info.resize(std::min<std::size_t>(info.size(), asked.length));
    }
    send_lnet(response_to(asked, asked.payload_length), info);
    return true;
}

RawPeer::RawPeer(World& world, Nid nid, const Hardware& hardware)
    : incarnation{world.new_incarnation()},
      ping_interfaces{{nid, true}},
      world_{world},
      nid_{nid},
      alarm_{world.clock, [this] { run(); }} {
    world.port(nid).hardware = hardware;
    open();
}

RawPeer::~RawPeer() { die(); }

void RawPeer::open() {
    SimDevice::Sleeper& sleeper = *this;
    device_ = std::make_unique<SimDevice>(world_.port(nid_), 1, sleeper, -1, true);
    alarm_.set_by(Tick{});
}

void RawPeer::die() {
    device_->die(true);
    for (RawConnection& connection : connections) {
        if (connection.state <= State::established) connection.state = State::closed;
        connection.channel_.reset();
    }
    device_.reset();
}

void RawPeer::restart() {
    die();
    incarnation = world_.new_incarnation();
    open();
}

wire::Message RawPeer::request_for(Nid target, std::uint16_t depth, std::uint16_t fragments) const {
    return {.type = Type::connreq,
            .source = nid_,
            .source_stamp = incarnation,
            .destination = target,
            .parameters = {depth, fragments, wire::max_message_size}};
}

RawConnection& RawPeer::dial(const wire::Message& request) {
    RawConnection& connection = connections.emplace_back(*this, request, true);
    connection.began = world_.now();
    connection.channel_ = device_->resolve(request.destination.address()).value();
    connection.channel_->owner = &connection;
    return connection;
}

RawConnection& RawPeer::connect(const wire::Message& request) {
    RawConnection& connection = dial(request);
    world_.run_until([&] { return connection.state != State::connecting; });
    return connection;
}

std::vector<RawConnection*> RawPeer::established() {
    std::vector<RawConnection*> found;
    for (RawConnection& connection : connections) {
        if (connection.established()) found.push_back(&connection);
    }
    return found;
}

void RawPeer::run() {
    for (driver::DeviceEvent event; device_->next_event(event);) handle(event);
    std::array<driver::Completion, 1> completion;
    while (device_->queue(0).poll(completion) != 0) handle(completion[0]);
    device_->queue(0).flush();
    if (!device_->queue(0).arm()) alarm_.set_by(Tick{});
}

void RawPeer::handle(driver::DeviceEvent& event) {
    using Kind = driver::DeviceEvent::Kind;
    if (event.kind == Kind::request) {
        const auto request = wire::decode(event.private_data);
        if (!request) return world_.fail("a stock peer was asked with %s", request.error());
        RawConnection& connection = connections.emplace_back(*this, *request, false);
        connection.began = world_.now();
        connection.remote_stamp_ = request->source_stamp;
        connection.channel_ = std::move(event.incoming);
        connection.channel_->owner = &connection;
        return on_request ? on_request(connection) : connection.accept();
    }
    if (event.channel == nullptr) return;
    auto& connection = *static_cast<RawConnection*>(event.channel->owner);
    if (connection.state > State::established) return;
    if (event.kind == Kind::resolved) {
        if (!connection.create(std::max<unsigned>(connection.request.parameters.depth, 8))) {
            return connection.close();
        }
        connection.channel_->connect(encoded(connection.request));
    } else if (event.kind == Kind::established) {
        connection.state = State::established;
        if (!connection.dialled) return;
        connection.answer = wire::decode(event.private_data).value();
        connection.remote_stamp_ = connection.answer.source_stamp;
        connection.depth_ = connection.answer.parameters.depth;
        connection.credits = static_cast<int>(connection.depth_);
    } else if (event.kind == Kind::rejected) {
        connection.reject = wire::decode_reject(event.private_data);
        connection.end(State::rejected);
    } else if (!ignores_disconnects) {
        connection.error = event.error;
        connection.close();
    }
}

void RawPeer::handle(const driver::Completion& completion) {
    using Kind = driver::Completion::Kind;
    if (completion.owner == nullptr) return;
    auto& connection = *static_cast<RawConnection*>(completion.owner);
    if (completion.kind == Kind::drained) return connection.channel_.reset();
    if (connection.state > State::established) return;
    if (completion.kind == Kind::failed) {
        connection.error = completion.error;
        connection.close();
    } else if (completion.kind == Kind::received) {
        if (connection.state == State::connecting) {
            connection.channel_->data_arrived();
            for (driver::DeviceEvent event; device_->next_event(event);) handle(event);
        }
        const Bytes frame{completion.data, completion.data + completion.length};
        if (connection.established()) connection.lane_->release(completion.buffer);
        connection.take(frame);
    }
}

}  // namespace ulnet::sim
