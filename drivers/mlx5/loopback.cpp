#include "mlx5/loopback.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "rdmacm/descriptors.hpp"

namespace ulnet::driver::mlx5 {
namespace {

Result<ibv_ah_attr> own_address(const rdmacm::Adapter& adapter, const ibv_port_attr& port) {
    ibv_ah_attr address{.dlid = port.lid, .port_num = adapter.port()};
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET && (port.flags & IBV_QPF_GRH_REQUIRED) == 0) {
        return address;
    }
    // RoCE lists an address once for each of its versions, and either will do.
    for (int index = 0; index < std::min(port.gid_tbl_len, 256); ++index) {
        ibv_gid gid{};
        if (ibv_query_gid(adapter.context(), adapter.port(), index, &gid) == 0 &&
            std::memcmp(&gid, &adapter.gid(), sizeof gid) == 0) {
            address.is_global = 1;
            address.grh = {
                .dgid = gid, .sgid_index = static_cast<std::uint8_t>(index), .hop_limit = 1};
            return address;
        }
    }
    return fail(Errc::device_failure, "the port has no GID for the interface's address");
}

/// Gives 0 or an errno.
int bring_up(ibv_qp& qp, ibv_qp_attr attributes) {
    constexpr std::pair<ibv_qp_state, int> steps[] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (const auto& [state, fields] : steps) {
        attributes.qp_state = state;
        if (const int error = ibv_modify_qp(&qp, &attributes, IBV_QP_STATE | fields)) return error;
    }
    return 0;
}

}  // namespace

Result<> connect_loopback(const rdmacm::Adapter& adapter, ibv_qp& one, ibv_qp& other) {
    ibv_port_attr port{};
    if (const int error = ibv_query_port(adapter.context(), adapter.port(), &port)) {
        return fail(rdmacm::system_error("query the port", error));
    }
    if (port.state != IBV_PORT_ACTIVE) return fail(Errc::interface_down, "the port is down");
    const auto address = own_address(adapter, port);
    if (!address) return fail(address.error());

    for (const auto& [qp, peer] : {std::pair{&one, &other}, std::pair{&other, &one}}) {
        const int error = bring_up(*qp, {.path_mtu = port.active_mtu,
                                         .dest_qp_num = peer->qp_num,
                                         .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                                         .ah_attr = *address,
                                         .max_rd_atomic = 1,
                                         .max_dest_rd_atomic = 1,
                                         .min_rnr_timer = 12,  // 0.64 ms
                                         .port_num = adapter.port(),
                                         .timeout = 14,  // 67 ms
                                         .retry_cnt = 6,
                                         .rnr_retry = 6});
        if (error != 0) return fail(rdmacm::system_error("connect a QP to its own port", error));
    }
    return {};
}

}  // namespace ulnet::driver::mlx5
