#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "shm/lane.hpp"
#include "shm/socket.hpp"

namespace ulnet::driver::shm {

class ShmDevice;

/// A connection's socket, which carries the handshake and then only its hang-up.
/// Its hook is for the device's list of channels that have a step to try again.
class ShmChannel final : public Channel, public Hook<> {
public:
    /// With a name it dials. Without, the socket was accepted and a request is expected.
    static Result<std::unique_ptr<ShmChannel>> open(ShmDevice& device, OwnSocket socket,
                                                    const SocketName* peer_name);
    ShmChannel(ShmDevice& device, OwnSocket socket);
    ~ShmChannel() override;

    Result<Lane*> create(unsigned shard, unsigned depth) override;
    void connect(std::span<const std::byte> private_data) override;
    void accept(std::span<const std::byte> private_data) override;
    void reject(std::span<const std::byte> private_data) override;
    void disconnect() override;

    /// Dials or sends what is due.
    void proceed();
    /// Follows the socket's readiness. Returns whether it has filled in the event.
    bool step(DeviceEvent& event);

private:
    enum class State : std::uint8_t {
        dialling,
        dialled,  ///< `resolved` is due.
        awaiting_request,
        idle,  ///< It is management's turn.
        awaiting_answer,
        awaiting_ready,
        established,
        failing,  ///< `failed` is due.
        closed,
    };

    void greet(Greeting::Kind kind, std::span<const std::byte> private_data, State next);
    void offer_lane(Greeting::Kind kind, std::span<const std::byte> private_data, State next);
    Outcome<DeviceEvent::Kind> hear(ReceivedGreeting& received);
    Outcome<> take_offer(ReceivedGreeting& offer);
    void enter(State state);
    void fail_with(Errc error);

    ShmDevice& device_;
    OwnSocket socket_;
    State state_ = State::closed;
    Errc error_ = Errc::ok;
    SocketName peer_name_;

    std::optional<Greeting> unsent_;
    std::vector<int> unsent_files_;
    FileDescriptor lane_file_;

    std::optional<PeerLane> offered_;  ///< Until there is a lane to attach it to.
    ShmQueue* queue_ = nullptr;
    std::unique_ptr<ShmLane> lane_;
};

}  // namespace ulnet::driver::shm
