#pragma once

/// \file
/// Builds a QP's WQEs. The caller sees to it that there is room.

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "mlx5/doorbell.hpp"

namespace ulnet::driver::mlx5 {

/// Registered bytes.
struct Extent {
    const std::byte* data;
    std::uint32_t length;
    std::uint32_t key;
};

template <class Segment>
void put(std::byte* where, const Segment& segment) noexcept {
    std::memcpy(where, &segment, sizeof segment);
}

inline rte_be64_t address_of(const std::byte* data) noexcept {
    return rte_cpu_to_be_64(reinterpret_cast<std::uintptr_t>(data));
}

inline mlx5_wqe_data_seg pointer_to(Extent extent) noexcept {
    return {rte_cpu_to_be_32(extent.length), rte_cpu_to_be_32(extent.key), address_of(extent.data)};
}

class SendRing {
    static constexpr std::uint32_t unit_size = 16;
    static constexpr std::uint32_t control_size = sizeof(mlx5_wqe_ctrl_seg);
    static constexpr std::uint32_t inline_offset = control_size + sizeof(mlx5_wqe_inl_data_seg);
    // Where the control segment's first two words keep their parts.
    static constexpr std::uint32_t index_offset = 1, opcode_offset = 3, units_offset = 7;

public:
    /// No request takes more, so a ring has room for a quarter as many requests as it has blocks.
    static constexpr std::uint32_t largest_request = 4;
    static constexpr std::uint32_t max_inline = largest_request * block_size - inline_offset;

    SendRing() = default;
    SendRing(const mlx5dv_qp& qp, std::uint32_t qp_number) noexcept
        : blocks_{static_cast<std::byte*>(qp.sq.buf)},
          record_{&qp.dbrec[MLX5_SND_DBR]},
          control_{.opmod_idx_opcode = RTE_BE32(MLX5_OPCODE_SEND),
                   .qpn_ds = rte_cpu_to_be_32(qp_number << 8)},
          mask_{qp.sq.wqe_cnt * block_size - 1} {}

    /// Copies 1 to `max_inline` bytes into the ring, by whole blocks: `max_inline` are readable.
    void send_inline(const std::byte* data, std::uint32_t length) noexcept {
        constexpr std::uint32_t in_first_block = block_size - inline_offset;
        std::uint32_t at = head_;
        const std::uint32_t size = inline_offset + length;
        std::byte* wqe = start(MLX5_OPCODE_SEND, size);
        put(wqe + control_size, rte_cpu_to_be_32(length + MLX5_INLINE_SEG));
        std::memcpy(wqe + inline_offset, data, in_first_block);
#pragma GCC unroll 3
        for (std::uint32_t done = in_first_block; done < max_inline; done += block_size) {
            if (length <= done) break;
            std::memcpy(block(at += block_size), data + done, block_size);
        }
        head_ = at + block_size;
    }

    /// `source` is not empty, here and in `write`: the adapter takes a length of 0 for 2 GiB.
    void send(Extent source) noexcept {
        put(start(MLX5_OPCODE_SEND, 2 * unit_size) + control_size, pointer_to(source));
        head_ += block_size;
    }

    void write(Extent source, std::uint64_t address, std::uint32_t key) noexcept {
        std::byte* wqe = start(MLX5_OPCODE_RDMA_WRITE, 3 * unit_size);
        put(wqe + control_size,
            mlx5_wqe_raddr_seg{rte_cpu_to_be_64(address), rte_cpu_to_be_32(key), 0});
        put(wqe + control_size + sizeof(mlx5_wqe_raddr_seg), pointer_to(source));
        head_ += block_size;
    }

    /// Opens the free type 2 window `key` to this QP's peer, for writing, under `new_key`.
    void bind(std::uint32_t key, std::uint32_t new_key, Extent sink) noexcept {
        constexpr std::uint64_t fields = MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN |
                                         MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR |
                                         MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_LOCAL_WRITE |
                                         MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_READ |
                                         MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE |
                                         MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_ATOMIC;
        mlx5_wqe_mkey_context_seg context{};
        context.access_flags = MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE;
        context.qpn_mkey = control_.qpn_ds | rte_cpu_to_be_32(new_key & 0xff);
        context.start_addr = address_of(sink.data);
        context.len = rte_cpu_to_be_64(sink.length);
        modify_key(key, MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE, fields, context, block_size);

        // The translation is one entry, in the form of a data segment, padded to a block.
        std::byte* translation = block(head_);
        std::memset(translation, 0, block_size);
        put(translation, pointer_to(sink));
        head_ += block_size;
    }

    /// Frees a window that this QP bound.
    void invalidate(std::uint32_t key) noexcept {
        mlx5_wqe_mkey_context_seg context{};
        context.free = MLX5_WQE_MKEY_CONTEXT_FREE;
        context.qpn_mkey = RTE_BE32(0xffffff00);
        modify_key(key, MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN, 0, context, 0);
    }

    /// The name that a CQE would give the last request.
    std::uint16_t last_index() const noexcept { return last_ / block_size; }

    /// Asks for a CQE for the last request, which must not have been rung.
    void signal_last() noexcept {
        block(last_)[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] |= std::byte{MLX5_WQE_CTRL_CQ_UPDATE};
    }

    /// Hands the adapter the requests made since the last call, of which there is at least one.
    void ring(Doorbell& doorbell) noexcept {
        std::uint32_t from = std::exchange(rung_, head_);
        const std::uint32_t size = head_ - from;
        publish(record_, head_ / block_size & 0xffff);
        if (from == last_ && size <= doorbell.blueflame_size()) {
            doorbell.blueflame(size, [&] { return block(std::exchange(from, from + block_size)); });
        } else {
            doorbell.ring(block(last_));
        }
    }

private:
    std::byte* block(std::uint32_t position) const noexcept { return blocks_ + (position & mask_); }

    /// Writes the control segment of a WQE of `size` bytes at the head, which it does not move.
    std::byte* start(std::uint8_t opcode, std::uint32_t size) noexcept {
        const std::uint32_t position = last_ = head_;
        std::byte* wqe = block(position);
        put(wqe, control_);
        control_.fm_ce_se = 0;
        put(wqe + index_offset, rte_be16_t{htobe16(position / block_size)});
        if (opcode != MLX5_OPCODE_SEND) put(wqe + opcode_offset, opcode);
        put(wqe + units_offset, static_cast<std::uint8_t>((size + unit_size - 1) / unit_size));
        return wqe;
    }

    /// The first two blocks of a UMR, which changes the given fields of a key's context.
    void modify_key(std::uint32_t key, std::uint8_t check, std::uint64_t fields,
                    const mlx5_wqe_mkey_context_seg& context,
                    std::uint32_t translation_size) noexcept {
        mlx5_wqe_umr_ctrl_seg control{};
        control.flags =
            MLX5_WQE_UMR_CTRL_FLAG_INLINE | MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET | check;
        control.klm_octowords = rte_cpu_to_be_16(translation_size / unit_size);
        control.mkey_mask =
            rte_cpu_to_be_64(fields | MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE |
                             MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY | MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN);
        std::byte* wqe = start(MLX5_OPCODE_UMR, 2 * block_size + translation_size);
        put(wqe + offsetof(mlx5_wqe_ctrl_seg, imm), rte_cpu_to_be_32(key));
        put(wqe + control_size, control);
        put(block(head_ + block_size), context);
        head_ += 2 * block_size;
        // What follows, such as the frame that names the key, must wait for the change.
        control_.fm_ce_se = MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE;
    }

    std::byte* blocks_ = nullptr;
    volatile rte_be32_t* record_ = nullptr;
    mlx5_wqe_ctrl_seg control_{};  ///< The next WQE's if it is a SEND, but for its index and size.
    std::uint32_t mask_ = 0;
    // Positions: counts of bytes since the start, which wrap.
    std::uint32_t head_ = 0;
    std::uint32_t last_ = 0;  ///< Where the last WQE starts.
    std::uint32_t rung_ = 0;
};

/// For a QP whose receives have room for exactly one segment. They complete in order.
class ReceiveRing {
public:
    static constexpr std::uint32_t stride = sizeof(mlx5_wqe_data_seg);

    ReceiveRing() = default;
    /// All its buffers are alike, so that only an address is left to write for each.
    ReceiveRing(const mlx5dv_qp& qp, std::uint32_t length, std::uint32_t key) noexcept
        : slots_{static_cast<mlx5_wqe_data_seg*>(qp.rq.buf)},
          record_{&qp.dbrec[MLX5_RCV_DBR]},
          mask_{qp.rq.wqe_cnt - 1} {
        std::fill_n(slots_, qp.rq.wqe_cnt, pointer_to({nullptr, length, key}));
    }

    /// Receives are numbered from 0.
    void set(std::uint32_t number, const std::byte* buffer) noexcept {
        slots_[number & mask_].addr = address_of(buffer);
    }
    /// Hands the adapter the receives before this one. It needs no doorbell for them.
    void post(std::uint32_t number) noexcept { publish(record_, number & 0xffff); }

private:
    mlx5_wqe_data_seg* slots_ = nullptr;
    volatile rte_be32_t* record_ = nullptr;
    std::uint32_t mask_ = 0;
};

}  // namespace ulnet::driver::mlx5
