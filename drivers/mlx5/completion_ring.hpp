#pragma once

/// \file
/// Reads a CQ's entries.

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "mlx5/doorbell.hpp"

namespace ulnet::driver::mlx5 {

/// A view of one CQE.
class Entry {
public:
    /// `op_own` is the CQE's own, best without the owner bit.
    Entry(const mlx5_cqe64* cqe, std::uint8_t op_own) noexcept : cqe_{cqe}, op_own_{op_own} {}

    const mlx5_cqe64& raw() const noexcept { return *cqe_; }
    /// Tells QPs apart as their numbers do, with no swapping of bytes.
    std::uint32_t qp_tag() const noexcept { return cqe_->sop_drop_qpn & RTE_BE32(0xffffff); }
    static constexpr std::uint32_t no_qp_tag = UINT32_MAX;
    std::uint32_t qp_number() const noexcept { return rte_be_to_cpu_32(qp_tag()); }
    /// A request has succeeded, and with it all before it.
    bool sent() const noexcept { return opcode() == MLX5_CQE_REQ; }
    /// A plain SEND has arrived.
    bool received() const noexcept { return opcode() == MLX5_CQE_RESP_SEND; }
    /// The usual case of `received`, in one comparison.
    bool received_in_buffer() const noexcept { return op_own_ == MLX5_CQE_RESP_SEND << 4; }
    /// Whatever its outcome, it has used up a request rather than a receive.
    bool of_request() const noexcept { return sent() || opcode() == MLX5_CQE_REQ_ERR; }

    /// `of_request`: the first block of its WQE.
    std::uint16_t index() const noexcept { return rte_be_to_cpu_16(cqe_->wqe_counter); }
    /// `received`.
    std::uint32_t length() const noexcept { return rte_be_to_cpu_32(cqe_->byte_cnt); }
    /// `received`: a short message comes in the entry, and the adapter leaves its buffer alone.
    bool holds_message() const noexcept {
        return (op_own_ & (MLX5_INLINE_SCATTER_32 | MLX5_INLINE_SCATTER_64)) != 0;
    }
    /// Writes up to 64 bytes, however short the message.
    void copy_message(std::byte* buffer) const noexcept {
        if ((op_own_ & MLX5_INLINE_SCATTER_32) != 0) {
            std::memcpy(buffer, cqe_, 32);
        } else {
            std::memcpy(buffer, cqe_ - 1, 64);
        }
    }

    /// Arrivals other than a plain SEND, which the protocol does not use, count as errors.
    ibv_wc_status status() const noexcept {
        if (sent() || received()) return IBV_WC_SUCCESS;
        if (opcode() != MLX5_CQE_REQ_ERR && opcode() != MLX5_CQE_RESP_ERR) {
            return IBV_WC_REM_INV_REQ_ERR;
        }
        return status_of(error_byte(offsetof(mlx5_err_cqe, syndrome)));
    }
    std::uint8_t vendor_error() const noexcept {
        return error_byte(offsetof(mlx5_err_cqe, vendor_err_synd));
    }

private:
    unsigned opcode() const noexcept { return op_own_ >> 4; }
    std::uint8_t error_byte(std::size_t offset) const noexcept {
        return reinterpret_cast<const std::uint8_t*>(cqe_)[offset];
    }

    static ibv_wc_status status_of(std::uint8_t syndrome) noexcept {
        static constexpr struct {
            std::uint8_t syndrome;
            ibv_wc_status status;
        } meanings[] = {
            {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR},
            {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR},
            {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR},
            {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR},
            {MLX5_CQE_SYNDROME_MW_BIND_ERR, IBV_WC_MW_BIND_ERR},
            {MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR},
            {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
            {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR},
            {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR},
            {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR},
            {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR},
            {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR},
            {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR},
        };
        for (const auto& meaning : meanings) {
            if (meaning.syndrome == syndrome) return meaning.status;
        }
        return IBV_WC_GENERAL_ERR;
    }

    const mlx5_cqe64* cqe_;
    std::uint8_t op_own_;
};

class CompletionRing {
public:
    CompletionRing() = default;
    /// The CQ has no QP yet.
    explicit CompletionRing(const mlx5dv_cq& cq) noexcept
        // In a slot of 128 bytes, the CQE proper is the second half.
        : first_{static_cast<std::byte*>(cq.buf) + cq.cqe_size - sizeof(mlx5_cqe64)},
          last_{first_ + std::size_t{cq.cqe_cnt - 1} * cq.cqe_size},
          next_{first_},
          record_{cq.dbrec},
          doorbell_{static_cast<std::byte*>(cq.cq_uar) + MLX5_CQ_DOORBELL},
          slot_size_{cq.cqe_size},
          count_{cq.cqe_cnt},
          number_{cq.cqn} {
        // As if from the lap before the first, so that the owner bit alone says what is new.
        for (std::uint32_t index = 0; index < count_; ++index) at(index)->op_own |= owner_bit;
    }

    bool empty() const noexcept { return !written(consumed_); }

    /// Visits up to `limit` new entries, lets the adapter reuse their slots, and counts them.
    template <class Visit>
    unsigned consume(unsigned limit, Visit visit) noexcept {
        std::byte* slot = next_;
        unsigned left = limit;
        for (; left != 0; --left) {
            const auto* cqe = reinterpret_cast<const mlx5_cqe64*>(slot);
            const std::uint8_t op_own = read_op_own(cqe) ^ lap_;
            if ((op_own & owner_bit) != 0) break;
            rte_io_rmb();
            visit(Entry{cqe, op_own});
            if (slot != last_) [[likely]] {
                slot += slot_size_;
            } else {
                slot = first_;
                lap_ ^= owner_bit;
            }
        }
        if (left != limit) {
            next_ = slot;
            acknowledge(consumed_ + limit - left);
        }
        return limit - left;
    }

    /// Removes the waiting entries of a QP that gives no more, and keeps the others in order.
    void purge(std::uint32_t qp_number) noexcept {
        std::uint32_t end = consumed_;
        while (end - consumed_ < count_ && written(end)) ++end;
        rte_io_rmb();
        std::uint32_t kept_from = end;
        for (std::uint32_t index = end; index-- != consumed_;) {
            if (Entry{at(index), 0}.qp_number() != qp_number) move(index, --kept_from);
        }
        next_ = reinterpret_cast<std::byte*>(at(kept_from));
        lap_ = lap_of(kept_from);
        rte_io_wmb();
        acknowledge(kept_from);
    }

    /// Asks for an event on the CQ's channel once it has an entry not yet taken.
    void arm() noexcept {
        const std::uint32_t request =
            (events_ & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (consumed_ & index_mask);
        publish(&record_[arm_record], request);
        rte_wmb();
        *reinterpret_cast<volatile rte_be64_t*>(doorbell_) =
            rte_cpu_to_be_64(std::uint64_t{request} << 32 | number_);
        rte_wmb();
    }

    /// Call for each event read. Until then the adapter takes `arm` for a duplicate.
    void note_event() noexcept { ++events_; }

private:
    static constexpr std::uint32_t index_mask = 0xffffff;
    static constexpr unsigned consumer_record = 0, arm_record = 1;
    static constexpr std::uint8_t owner_bit = MLX5_CQE_OWNER_MASK;

    static std::uint8_t read_op_own(const mlx5_cqe64* cqe) noexcept {
        return *static_cast<const volatile std::uint8_t*>(&cqe->op_own);
    }

    mlx5_cqe64* at(std::uint32_t index) const noexcept {
        return reinterpret_cast<mlx5_cqe64*>(first_ + (index & (count_ - 1)) * slot_size_);
    }

    /// The owner bit that the adapter gives this entry.
    std::uint8_t lap_of(std::uint32_t index) const noexcept {
        return (index & count_) != 0 ? owner_bit : 0;
    }
    bool written(std::uint32_t index) const noexcept {
        return (read_op_own(at(index)) & owner_bit) == lap_of(index);
    }

    void acknowledge(std::uint32_t consumed) noexcept {
        consumed_ = consumed;
        rte_io_rmb();  // This also keeps earlier loads ahead of later stores.
        record_[consumer_record] = rte_cpu_to_be_32(consumed & index_mask);
    }

    void move(std::uint32_t from, std::uint32_t to) noexcept {
        if (from == to) return;
        const std::size_t lead = slot_size_ - sizeof(mlx5_cqe64);
        std::memcpy(reinterpret_cast<std::byte*>(at(to)) - lead,
                    reinterpret_cast<std::byte*>(at(from)) - lead, slot_size_);
        at(to)->op_own = (at(to)->op_own & ~owner_bit) | lap_of(to);
    }

    std::byte* first_ = nullptr;
    std::byte* last_ = nullptr;
    std::byte* next_ = nullptr;  ///< With `lap_`, what `consumed_` comes to.
    volatile rte_be32_t* record_ = nullptr;
    std::byte* doorbell_ = nullptr;
    std::size_t slot_size_ = 0;
    std::uint8_t lap_ = 0;
    std::uint32_t count_ = 0;
    std::uint32_t number_ = 0;
    std::uint32_t consumed_ = 0;
    std::uint32_t events_ = 0;
};

}  // namespace ulnet::driver::mlx5
