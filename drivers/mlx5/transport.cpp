#include "mlx5/transport.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <system_error>

#include "base/log.hpp"
#include "mlx5/self_check.hpp"

namespace ulnet::driver::mlx5 {

Result<> Transport::check(rdmacm::Adapter& adapter) {
    const auto decline = [&](std::string_view why) {
        return fail(Errc::unsupported, fmt::format("{} {}", adapter.name(), why));
    };
    if (!mlx5dv_is_supported(adapter.context()->device)) return decline("is not an mlx5 device");
    if (!adapter.has_windows()) return decline("has no type 2 memory windows");
    Result<> checked = SelfCheck<Transport>{adapter}.run();
    // No other driver would get round that limit.
    if (checked || checked.error().code == Errc::memory_lock_limit) return checked;
    return decline("failed the self-check: " + checked.error().message);
}

Result<> Transport::open(rdmacm::Adapter& adapter) {
    ibv_td_init_attr thread{};
    thread_domain_.reset(ibv_alloc_td(adapter.context(), &thread));
    if (thread_domain_) {
        ibv_parent_domain_init_attr parent{.pd = adapter.pd(), .td = thread_domain_.get()};
        parent_domain_.reset(ibv_alloc_parent_domain(adapter.context(), &parent));
    }
    if (parent_domain_) return {};
    return fail(Errc::unsupported,
                fmt::format("{} cannot give a shard a doorbell register of its own: {}",
                            adapter.name(), std::generic_category().message(errno)));
}

int Transport::Qp::open(Transport& transport, Cq& cq, rdmacm::QpSize size,
                        std::uint32_t receive_key) {
    // libmlx5 allows each request the room of a bind, which is also that of our longest inline
    // send. It would add any inline data that we declared to that.
    ibv_qp_init_attr attributes{.send_cq = cq.get(),
                                .recv_cq = cq.get(),
                                .cap = {.max_send_wr = size.sends,
                                        .max_recv_wr = size.receives,
                                        .max_send_sge = 1,
                                        .max_recv_sge = 1},
                                .qp_type = IBV_QPT_RC};
    qp_.reset(ibv_create_qp(transport.parent_domain_.get(), &attributes));
    if (!qp_) return errno;

    mlx5dv_qp rings{};
    mlx5dv_obj object{.qp = {qp_.get(), &rings}};
    if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_QP); error != 0) return error;
    // No shard uses the doorbell before its first QP exists.
    doorbell_ = &transport.doorbell_;
    if (doorbell_->address() == nullptr) *doorbell_ = Doorbell{rings.bf.reg, rings.bf.size};
    if (rings.sq.wqe_cnt < size.sends * SendRing::largest_request ||
        rings.rq.stride != ReceiveRing::stride || rings.bf.reg != doorbell_->address()) {
        return EOPNOTSUPP;
    }
    number_ = qp_->qp_num;
    sends_ = SendRing{rings, number_};
    receives_ = ReceiveRing{rings, frame_size, receive_key};
    return 0;
}

int Transport::Cq::open(Transport& transport, unsigned count, ibv_comp_channel* channel) {
    cq_.reset(ibv_create_cq(transport.parent_domain_->context, static_cast<int>(count), nullptr,
                            channel, 0));
    if (!cq_) return errno;
    mlx5dv_cq ring{};
    mlx5dv_obj object{.cq = {cq_.get(), &ring}};
    if (const int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ); error != 0) return error;
    ring_ = CompletionRing{ring};
    return 0;
}

void Transport::Cq::attach(Qp& qp, void* lane) noexcept {
    // A QP that was destroyed without ever being attached may have left entries under this number.
    ring_.purge(qp.number_);
    qp.lane_ = lane;
    link_to(qp.number_) = &qp;
}

void Transport::Cq::detach(Qp& qp) noexcept {
    link_to(qp.number_) = qp.next_in_bucket_;
    recent_tag_ = Entry::no_qp_tag;
}

ibv_wc_status Transport::Cq::explain_failure(const mlx5_cqe64& cqe) noexcept {
    const Entry entry{&cqe, cqe.op_own};
    const ibv_wc_status status = entry.status();
    if (status != IBV_WC_WR_FLUSH_ERR) {
        log::info("mlx5: a %s of QP %#x failed: %s, vendor syndrome %#x",
                  entry.of_request() ? "request" : "receive", entry.qp_number(),
                  ibv_wc_status_str(status), entry.vendor_error());
    }
    return status;
}

}  // namespace ulnet::driver::mlx5
