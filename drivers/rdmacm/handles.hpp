#pragma once

/// \file
/// Owning pointers for verbs and rdma_cm objects.

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

namespace ulnet::driver::rdmacm {

/// A destroy call fails only once the device has gone, and closing its context frees what is left.
template <auto Destroy>
struct Deleter {
    void operator()(auto* object) const noexcept { Destroy(object); }
};

using ContextHandle = std::unique_ptr<ibv_context, Deleter<ibv_close_device>>;
using PdHandle = std::unique_ptr<ibv_pd, Deleter<ibv_dealloc_pd>>;
using MrHandle = std::unique_ptr<ibv_mr, Deleter<ibv_dereg_mr>>;
using CqHandle = std::unique_ptr<ibv_cq, Deleter<ibv_destroy_cq>>;
using QpHandle = std::unique_ptr<ibv_qp, Deleter<ibv_destroy_qp>>;
using CompletionChannelHandle =
    std::unique_ptr<ibv_comp_channel, Deleter<ibv_destroy_comp_channel>>;
using EventChannelHandle = std::unique_ptr<rdma_event_channel, Deleter<rdma_destroy_event_channel>>;
using IdHandle = std::unique_ptr<rdma_cm_id, Deleter<rdma_destroy_id>>;

/// ibv_dealloc_mw has internal linkage, so as a template argument it would differ between units.
struct WindowDeleter {
    void operator()(ibv_mw* window) const noexcept { ibv_dealloc_mw(window); }
};
using MwHandle = std::unique_ptr<ibv_mw, WindowDeleter>;

/// For the states that take no attributes: error and reset.
inline bool change_state(ibv_qp& qp, ibv_qp_state state) noexcept {
    ibv_qp_attr attributes{.qp_state = state};
    return ibv_modify_qp(&qp, &attributes, IBV_QP_STATE) == 0;
}

}  // namespace ulnet::driver::rdmacm
