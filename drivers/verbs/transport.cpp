#include "verbs/transport.hpp"

#include <cerrno>

#include "rdmacm/lane_core.hpp"

namespace ulnet::driver::verbs {

int Transport::Cq::open(Transport& transport, unsigned count, ibv_comp_channel* channel) {
    cq_.reset(
        ibv_create_cq(transport.adapter_->context(), static_cast<int>(count), nullptr, channel, 0));
    if (!cq_) return errno;
    constexpr rdmacm::QpSize smallest = rdmacm::qp_size(0);
    seats_.resize(count / (smallest.sends + smallest.receives));
    return 0;
}

std::uint64_t Transport::Cq::make_id() {
    if (free_seats_.empty()) free_seats_.push_back(seats_used_++);
    const std::uint32_t number = free_seats_.back();
    free_seats_.pop_back();
    return std::uint64_t{++serial_} << 32 | number;
}

int Transport::Qp::open(Transport& transport, Cq& cq, rdmacm::QpSize size,
                        std::uint32_t receive_key) {
    // No device states how much it can send inline. The first fills four of a ConnectX's blocks.
    for (const std::uint32_t max_inline : {236, 128, 48, 0}) {
        ibv_qp_init_attr wanted{.send_cq = cq.get(),
                                .recv_cq = cq.get(),
                                .cap = {size.sends, size.receives, 1, 1, max_inline},
                                .qp_type = IBV_QPT_RC};
        qp_.reset(ibv_create_qp(transport.adapter_->pd(), &wanted));
        max_inline_ = max_inline;
        if (qp_) break;
    }
    if (!qp_) return errno;
    receive_key_ = receive_key;
    cq_ = &cq;
    id_ = cq.make_id();
    sends_.open(size.sends, id_);
    receives_.open(size.receives, id_);
    return 0;
}

/// Providers read a window's old key while they post. It has waited in the request's idle buffer.
int Transport::Qp::post_binds(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused) noexcept {
    const auto swap_keys = [chain] {
        for (ibv_send_wr* request = chain; request != nullptr; request = request->next) {
            if (request->opcode != IBV_WR_BIND_MW) continue;
            std::swap(request->bind_mw.mw->rkey, request->sg_list->lkey);
        }
    };
    swap_keys();
    const int os_error = ibv_post_send(qp, chain, refused);
    swap_keys();
    return os_error;
}

Transport::Qp::~Qp() {
    if (cq_ != nullptr) cq_->free_id(id_);
}

}  // namespace ulnet::driver::verbs
