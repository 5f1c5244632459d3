#pragma once

/// \file
/// Verbs objects on the model's adapter, made and connected without any of the driver's code.

#include <infiniband/mlx5dv.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <system_error>
#include <vector>

#include "mlx5/model/model.hpp"

namespace ulnet::rig {

inline void require(int error, const char* call) {
    if (error != 0) throw std::system_error{error, std::generic_category(), call};
}

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

template <class Object>
Owned<Object> own(Object* object, int (*destroy)(Object*)) {
    require(object == nullptr ? errno : 0, "creating a verbs object");
    return {object, destroy};
}

/// The adapter is stepped by hand while this exists. Nothing made on it takes a lock.
class Adapter {
public:
    static constexpr std::size_t memory_size = 1 << 20;
    static constexpr unsigned queue_depth = 64;

    std::byte* memory() { return memory_.data(); }
    ibv_mr* region() const { return region_.get(); }

    Owned<ibv_mw> make_window() const {
        return own(ibv_alloc_mw(pd_.get(), IBV_MW_TYPE_2), ibv_dealloc_mw);
    }

    Owned<ibv_comp_channel> make_channel() const {
        return own(ibv_create_comp_channel(context_.get()), ibv_destroy_comp_channel);
    }

    Owned<ibv_cq> make_cq(unsigned entries = 255, std::uint16_t entry_size = 64,
                          ibv_comp_channel* channel = nullptr) const {
        ibv_cq_init_attr_ex attributes{.cqe = entries,
                                       .channel = channel,
                                       .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
                                       .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                       .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
        mlx5dv_cq_init_attr size{.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE,
                                 .cqe_size = entry_size};
        return own(ibv_cq_ex_to_cq(mlx5dv_create_cq(context_.get(), &attributes, &size)),
                   ibv_destroy_cq);
    }

    Owned<ibv_qp> make_qp(ibv_cq* cq) const {
        ibv_qp_init_attr_ex attributes{
            .send_cq = cq,
            .recv_cq = cq,
            .cap = {queue_depth, queue_depth, 1, 1, 236},
            .qp_type = IBV_QPT_RC,
            .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            .pd = parent_.get(),
            .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE |
                              IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV};
        return own(ibv_create_qp_ex(context_.get(), &attributes), ibv_destroy_qp);
    }

private:
    static ibv_context* open_first() {
        ibv_device** devices = ibv_get_device_list(nullptr);
        require(devices == nullptr || devices[0] == nullptr ? ENODEV : 0, "finding the model");
        ibv_context* context = ibv_open_device(devices[0]);
        ibv_free_device_list(devices);
        return context;
    }
    ibv_td* make_thread_domain() const {
        ibv_td_init_attr attributes{};
        return ibv_alloc_td(context_.get(), &attributes);
    }
    ibv_pd* make_parent_domain() const {
        ibv_parent_domain_init_attr attributes{.pd = pd_.get(), .td = thread_domain_.get()};
        return ibv_alloc_parent_domain(context_.get(), &attributes);
    }

    model::Stepped stepped_;
    std::vector<std::byte> memory_{memory_size};
    Owned<ibv_context> context_ = own(open_first(), ibv_close_device);
    Owned<ibv_pd> pd_ = own(ibv_alloc_pd(context_.get()), ibv_dealloc_pd);
    Owned<ibv_td> thread_domain_ = own(make_thread_domain(), ibv_dealloc_td);
    Owned<ibv_pd> parent_ = own(make_parent_domain(), ibv_dealloc_pd);
    Owned<ibv_mr> region_ = own(ibv_reg_mr_iova2(pd_.get(), memory(), memory_size,
                                                 reinterpret_cast<std::uintptr_t>(memory()),
                                                 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
                                ibv_dereg_mr);
};

/// Takes both QPs to RTS.
inline void connect(ibv_qp* one, ibv_qp* other) {
    for (const auto& [qp, peer] : {std::pair{one, other}, std::pair{other, one}}) {
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
            ibv_qp_attr attributes{};
            const int mask = model::attributes_for(state, peer->qp_num, attributes);
            require(ibv_modify_qp(qp, &attributes, mask), "ibv_modify_qp");
        }
    }
}

inline mlx5dv_qp rings_of(ibv_qp* qp) {
    mlx5dv_qp rings{};
    mlx5dv_obj object{.qp = {qp, &rings}};
    require(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP), "mlx5dv_init_obj");
    return rings;
}

/// From now on libmlx5 leaves a destroyed QP's entries in this CQ.
inline mlx5dv_cq ring_of(ibv_cq* cq) {
    mlx5dv_cq ring{};
    mlx5dv_obj object{.cq = {cq, &ring}};
    require(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ), "mlx5dv_init_obj");
    return ring;
}

inline std::uintptr_t address(const std::byte* data) {
    return reinterpret_cast<std::uintptr_t>(data);
}

inline void post_receive(ibv_qp* qp, std::uint64_t id, ibv_sge buffer) {
    ibv_recv_wr request{.wr_id = id, .sg_list = &buffer, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(qp, &request, &refused), "ibv_post_recv");
}

inline std::vector<ibv_wc> poll_all(ibv_cq* cq) {
    std::vector<ibv_wc> all;
    for (ibv_wc one{}; ibv_poll_cq(cq, 1, &one) == 1;) all.push_back(one);
    return all;
}

}  // namespace ulnet::rig
