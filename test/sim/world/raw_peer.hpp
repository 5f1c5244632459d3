#pragma once

/// \file
/// A peer that a test scripts frame by frame. Left alone it is a plain stock node that accepts
/// connections, returns credits, answers pings and acknowledges pushes, and does nothing else.

#include <deque>
#include <list>

#include "sim/world/device.hpp"
#include "wire/message.hpp"
#include "wire/ping_info.hpp"

namespace ulnet::sim {

class RawPeer;
class World;

class RawConnection {
public:
    enum class State : std::uint8_t { connecting, established, rejected, closed };

    RawConnection(RawPeer& peer, const wire::Message& request, bool dialled)
        : request{request}, dialled{dialled}, peer_{peer} {}

    bool established() const { return state == State::established; }
    bool closed() const { return state == State::closed; }
    Nid remote() const { return dialled ? request.destination : request.source; }

    // Answers to a request. It may also be left waiting.

    /// With the parameters asked for, unless others are given.
    void accept(std::optional<wire::ConnectionParameters> parameters = {});
    void accept_bytes(std::span<const std::byte> private_data, unsigned depth);
    void refuse(wire::RejectReason reason, wire::ConnectionParameters offer = {8, 257, 4096});
    void refuse(const wire::Reject& reject);

    // Once it is established. Nothing here waits for a credit.

    /// Fills in the version, NIDs and stamps.
    wire::Message addressed(wire::Message message) const;
    /// Sends `addressed(message)`.
    void send(const wire::Message& message);
    void send_bytes(std::span<const std::byte> frame);
    /// Sends an IMMEDIATE, and fills in the header's payload length.
    void send_lnet(wire::LnetHeader header, std::span<const std::byte> payload = {});
    /// A header from this peer to the other end, which asks for no ACK.
    wire::LnetHeader header(wire::LnetType type, unsigned portal = 0,
                            std::uint64_t match_bits = 0) const;
    /// The header of the ACK or REPLY to a request.
    static wire::LnetHeader response_to(const wire::LnetHeader& request, std::uint32_t length);
    /// A sink that stays open. With several `lengths`, it is split into fragments so long.
    wire::Descriptor grant(std::span<std::byte> sink, std::vector<std::uint32_t> lengths = {});
    /// Writes a copy of `data` at the start of the sink's first fragment.
    void write(std::span<const std::byte> data, const wire::Descriptor& sink);
    void close();
    /// For what the calls above cannot do.
    driver::Lane* lane() const { return lane_; }

    /// The messages of one type that have arrived, without pings and pushes that were answered.
    std::vector<wire::Message> received(wire::Type type) const;

    const wire::Message request;  ///< The CONNREQ, whoever sent it.
    const bool dialled;
    State state = State::connecting;
    Tick began{}, ended{};
    wire::Message answer;  ///< The CONNACK, if this side dialled.
    std::optional<wire::Reject> reject;
    Errc error = Errc::ok;
    std::vector<wire::Message> messages;
    /// What it may still send, if the test cares to respect that.
    int credits = 0;
    unsigned owed = 0;

private:
    friend RawPeer;
    bool create(unsigned depth);
    void take(std::span<const std::byte> frame);
    bool answer_discovery(const wire::Message& message);
    void end(State how);

    RawPeer& peer_;
    std::unique_ptr<driver::Channel> channel_;
    driver::Lane* lane_ = nullptr;
    std::uint64_t remote_stamp_ = 0;
    unsigned depth_ = 0;
    std::list<Bytes> kept_;  ///< What messages, descriptors and writes point into.
    std::list<driver::Grant> grants_;
};

class RawPeer final : SimDevice::Sleeper {
public:
    RawPeer(World& world, Nid nid, const Hardware& hardware);
    ~RawPeer();

    Nid nid() const { return nid_; }
    /// A CONNREQ, to be changed as the test likes.
    wire::Message request_for(Nid target, std::uint16_t depth = 8,
                              std::uint16_t fragments = 256) const;
    RawConnection& dial(const wire::Message& request);
    /// Dials, and runs the world until there is an outcome.
    RawConnection& connect(const wire::Message& request);
    RawConnection& connect(Nid target) { return connect(request_for(target)); }
    /// Forgets its connections without a word, and takes a new incarnation.
    void restart();
    std::vector<RawConnection*> established();

    std::uint64_t incarnation;
    std::deque<RawConnection> connections;  ///< All that there have been, in either direction.

    /// Decides on a request. If not set, all are accepted.
    std::function<void(RawConnection&)> on_request;
    /// Sees each frame first. If it returns true, nothing more is done with it.
    std::function<bool(RawConnection&, std::span<const std::byte>)> on_frame;
    /// Sees each message once it has joined `messages`.
    std::function<void(RawConnection&, const wire::Message&)> on_message;
    bool returns_credits = true;  ///< With a NOOP, once half of them are owed.
    bool answers_discovery = true;
    bool ignores_disconnects = false;
    std::uint32_t ping_features = wire::ping_ni_status | wire::ping_routing_disabled;
    std::vector<wire::PingInterface> ping_interfaces;

private:
    friend RawConnection;
    void event_ready(SimDevice&) override { alarm_.set_by(Tick{}); }
    void completion_ready(unsigned) override { alarm_.set_by(Tick{}); }
    void open();
    void die();
    void run();
    void handle(driver::DeviceEvent& event);
    void handle(const driver::Completion& completion);

    World& world_;
    Nid nid_;
    Alarm alarm_;
    std::unique_ptr<SimDevice> device_;
};

}  // namespace ulnet::sim
