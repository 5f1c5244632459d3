#include "rdmacm/channel.hpp"

#include <endian.h>
#include <infiniband/sa.h>

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "rdmacm/device.hpp"

namespace ulnet::driver::rdmacm {
namespace {

constexpr int resolve_timeout_ms = 5000;

/// Reasons for a reject, from the InfiniBand specification.
enum RejectReason : std::uint8_t { invalid_service = 8, stale_connection = 10, by_consumer = 28 };

template <class Value>
bool set_option(rdma_cm_id& id, int level, int name, Value value) {
    return rdma_set_option(&id, level, name, &value, sizeof value) == 0;
}

ibv_path_data to_wire(const ibv_sa_path_rec& path) {
    constexpr unsigned exactly = 2 << 6, reversible = 1 << 7;
    return {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
            .path = {.dgid = path.dgid,
                     .sgid = path.sgid,
                     .dlid = path.dlid,
                     .slid = path.slid,
                     .flowlabel_hoplimit = htobe32(be32toh(path.flow_label) << 8 | path.hop_limit),
                     .tclass = path.traffic_class,
                     .reversible_numpath = reversible | 1,
                     .pkey = path.pkey,
                     .qosclass_sl = htobe16(path.sl),
                     .mtu = static_cast<std::uint8_t>(exactly | path.mtu),
                     .rate = static_cast<std::uint8_t>(exactly | path.rate),
                     .packetlifetime = static_cast<std::uint8_t>(exactly | path.packet_life_time)}};
}

}  // namespace

Result<std::unique_ptr<Channel>> RdmaChannel::dial(RdmaDevice& device, std::uint32_t address) {
    auto channel = std::make_unique<RdmaChannel>(device, nullptr);
    channel->peer_ = address;
    channel->state_ = State::resolving;
    if (auto started = channel->resolve_address(); !started) return fail(started.error());
    return channel;
}

RdmaChannel::RdmaChannel(RdmaDevice& device, IdHandle id)
    : device_{device}, tunables_{device.tunables()}, id_{std::move(id)} {
    if (id_) id_->context = this;
}

Result<> RdmaChannel::resolve_address() {
    auto id = make_id(device_.events(), this);
    if (!id) return fail(id.error());
    id_ = std::move(*id);
    if (auto bound = bind_source(); !bound) return bound;
    if (tunables_.tos >= 0 && !set_option(*id_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
                                          static_cast<std::uint8_t>(tunables_.tos))) {
        return fail(system_error("set the type of service"));
    }
    sockaddr_in peer = socket_address(peer_, tunables_.service);
    if (rdma_resolve_addr(id_.get(), nullptr, reinterpret_cast<sockaddr*>(&peer),
                          resolve_timeout_ms) != 0) {
        fail_soon(Errc::unreachable);
    }
    return {};
}

/// As the kernel does, it shares the highest privileged port that no listener has.
Result<> RdmaChannel::bind_source() {
    if (tunables_.use_privileged_port &&
        set_option(*id_, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, 1)) {
        for (unsigned port = IPPORT_RESERVED - 1; port > 0; --port) {
            const int os_error = bind_id(*id_, device_.address(), port);
            if (os_error == 0) return {};
            if (os_error != EADDRINUSE && os_error != EADDRNOTAVAIL) break;
        }
    }
    const int os_error = bind_id(*id_, device_.address(), 0);
    if (os_error == 0) return {};
    Error error =
        system_error(fmt::format("dial from {}", address_text(device_.address())), os_error);
    if (os_error == ENODEV || os_error == EADDRNOTAVAIL) error.code = Errc::interface_down;
    return fail(error);
}

bool RdmaChannel::resolve_route() {
    if (!narrowed_) return rdma_resolve_route(id_.get(), resolve_timeout_ms) == 0;
    return set_option(*id_, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, to_wire(*narrowed_));
}

bool RdmaChannel::path_is_too_wide() const {
    return tunables_.ib_mtu != 0 && !narrowed_ && id_->route.num_paths > 0 &&
           mtu_bytes(id_->route.path_rec->mtu) > tunables_.ib_mtu;
}

Result<Lane*> RdmaChannel::create(unsigned shard, unsigned depth) {
    if (!id_) return fail(Errc::disconnected, describe(Errc::disconnected));
    auto lane = device_.queue(shard).create_lane(depth);
    if (!lane) return fail(lane.error());
    lane_ = std::move(*lane);
    const int os_error = advance(IBV_QPS_INIT);
    if (os_error == 0 && lane_->fill_receives()) return lane_.get();
    lane_.reset();
    return fail(system_error("prepare a queue pair", os_error != 0 ? os_error : EIO));
}

int RdmaChannel::advance(ibv_qp_state state) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    if (rdma_init_qp_attr(id_.get(), &attributes, &mask) != 0) return errno;
    // Neither side reads or does atomics, whatever the peer has asked for.
    attributes.qp_access_flags &= IBV_ACCESS_REMOTE_WRITE;
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 0;
    return ibv_modify_qp(lane_->qp(), &attributes, mask);
}

/// A dialler learns its access rights only from the answer, so it passes through INIT again.
bool RdmaChannel::make_ready() {
    qp_started_ = true;
    return advance(IBV_QPS_INIT) == 0 && advance(IBV_QPS_RTR) == 0 && advance(IBV_QPS_RTS) == 0;
}

rdma_conn_param RdmaChannel::parameters(std::span<const std::byte> private_data) const {
    return {.private_data = private_data.data(),
            .private_data_len = static_cast<std::uint8_t>(private_data.size()),
            .flow_control = 1,
            .retry_count = static_cast<std::uint8_t>(tunables_.retry_count),
            .rnr_retry_count = static_cast<std::uint8_t>(tunables_.rnr_retry_count),
            .qp_num = lane_->qp()->qp_num};
}

void RdmaChannel::connect(std::span<const std::byte> private_data) {
    if (state_ != State::idle) return;
    state_ = State::connecting;
    rdma_conn_param request = parameters(private_data);
    if (rdma_connect(id_.get(), &request) != 0) fail_soon(Errc::unreachable);
}

void RdmaChannel::accept(std::span<const std::byte> private_data) {
    if (state_ != State::idle) return;
    state_ = State::accepting;
    rdma_conn_param answer = parameters(private_data);
    if (!make_ready() || rdma_accept(id_.get(), &answer) != 0) fail_soon(Errc::disconnected);
}

void RdmaChannel::reject(std::span<const std::byte> private_data) {
    if (std::exchange(state_, State::over) != State::idle) return;
    // If this is lost, the peer asks again or times out.
    rdma_reject(id_.get(), private_data.data(), static_cast<std::uint8_t>(private_data.size()));
}

void RdmaChannel::data_arrived() {
    if (state_ == State::accepting) rdma_notify(id_.get(), IBV_EVENT_COMM_EST);
}

void RdmaChannel::disconnect() {
    // A QP that has not started is left alone: it may have no shard to take its flushes.
    if (std::exchange(qp_started_, false)) change_state(*lane_->qp(), IBV_QPS_ERR);
    state_ = State::over;
    leave(*this);
    if (id_) device_.hang_up(std::move(id_));
}

void RdmaChannel::fail_soon(Errc error) {
    state_ = State::over;
    error_ = error;
    device_.report_failure(*this);
}

bool RdmaChannel::finish(DeviceEvent& event, DeviceEvent::Kind kind, Errc error) {
    using Kind = DeviceEvent::Kind;
    state_ = kind == Kind::resolved      ? State::idle
             : kind == Kind::established ? State::established
                                         : State::over;
    event.kind = kind;
    event.channel = this;
    event.error = error;
    return true;
}

bool RdmaChannel::hear(rdma_cm_event_type type, int status, DeviceEvent& event) {
    using Kind = DeviceEvent::Kind;
    if (state_ == State::over) return false;
    switch (type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            return !resolve_route() && finish(event, Kind::failed, Errc::unreachable);
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            if (!path_is_too_wide()) return finish(event, Kind::resolved);
            // The peer takes its MTU from the request, and so from the path. Only an identifier
            // that has no path yet can be given one.
            narrowed_ = *id_->route.path_rec;
            narrowed_->mtu = std::countr_zero(tunables_.ib_mtu / mtu_bytes(0));
            if (const auto restarted = resolve_address(); !restarted) {
                return finish(event, Kind::failed, restarted.error().code);
            }
            return false;
        case RDMA_CM_EVENT_CONNECT_RESPONSE:
            if (make_ready() && rdma_establish(id_.get()) == 0) {
                return finish(event, Kind::established);
            }
            return finish(event, Kind::failed, Errc::disconnected);
        case RDMA_CM_EVENT_ESTABLISHED:
            return state_ == State::accepting && finish(event, Kind::established);
        case RDMA_CM_EVENT_REJECTED:
            return hear_reject(status, event);
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR:
        case RDMA_CM_EVENT_UNREACHABLE:
            return finish(event, Kind::failed, Errc::unreachable);
        case RDMA_CM_EVENT_CONNECT_ERROR:
        case RDMA_CM_EVENT_DISCONNECTED:
            return finish(event, Kind::failed, Errc::disconnected);
        default:
            return false;
    }
}

bool RdmaChannel::hear_reject(int reason, DeviceEvent& event) {
    using Kind = DeviceEvent::Kind;
    if (state_ != State::connecting) return finish(event, Kind::failed, Errc::disconnected);
    if (reason == stale_connection) return finish(event, Kind::stale);
    // A host that listens on the port at another address only rejects with nothing to say.
    const bool silent = event.private_data == decltype(event.private_data){};
    if (reason == invalid_service || (reason == by_consumer && silent)) {
        return finish(event, Kind::failed, Errc::no_listener);
    }
    return reason == by_consumer ? finish(event, Kind::rejected)
                                 : finish(event, Kind::failed, Errc::rejected);
}

}  // namespace ulnet::driver::rdmacm
