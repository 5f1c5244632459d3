#pragma once

#include <memory>
#include <optional>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "rdmacm/handles.hpp"
#include "rdmacm/lane_core.hpp"

namespace ulnet::driver::rdmacm {

class RdmaDevice;

/// One rdma_cm identifier, and a QP that rdma_cm knows only by number. So the lane exists, and a
/// shard has it, before the handshake starts, and nothing but this class changes the QP's state.
class RdmaChannel final : public Channel, public Hook<> {
public:
    static Result<std::unique_ptr<Channel>> dial(RdmaDevice& device, std::uint32_t address);
    /// `id` is that of a peer's request, or null.
    RdmaChannel(RdmaDevice& device, IdHandle id);
    ~RdmaChannel() override { disconnect(); }

    Result<Lane*> create(unsigned shard, unsigned depth) override;
    void connect(std::span<const std::byte> private_data) override;
    void accept(std::span<const std::byte> private_data) override;
    void reject(std::span<const std::byte> private_data) override;
    void data_arrived() override;
    void disconnect() override;

    /// Takes an acknowledged event of its identifier, with the private data already in `event`.
    /// True if that is to be reported.
    bool hear(rdma_cm_event_type type, int status, DeviceEvent& event);
    /// The event of a call that failed at once.
    DeviceEvent failure() {
        return {.kind = DeviceEvent::Kind::failed, .channel = this, .error = error_};
    }

private:
    enum class State : std::uint8_t { resolving, idle, connecting, accepting, established, over };

    Result<> resolve_address();
    Result<> bind_source();
    bool resolve_route();
    bool path_is_too_wide() const;
    /// Gives 0 or an errno.
    int advance(ibv_qp_state state);
    bool make_ready();
    rdma_conn_param parameters(std::span<const std::byte> private_data) const;
    bool finish(DeviceEvent& event, DeviceEvent::Kind kind, Errc error = Errc::ok);
    bool hear_reject(int reason, DeviceEvent& event);
    void fail_soon(Errc error);

    RdmaDevice& device_;
    Tunables tunables_;
    std::uint32_t peer_ = 0;
    State state_ = State::idle;
    Errc error_ = Errc::ok;
    bool qp_started_ = false;
    /// The path that was found, once it has had to be narrowed to `ib_mtu`.
    std::optional<ibv_sa_path_rec> narrowed_;
    IdHandle id_;
    std::unique_ptr<LaneCore> lane_;
};

}  // namespace ulnet::driver::rdmacm
