#pragma once

/// \file
/// Builds a QP's WQEs. The caller sees to it that there is room.

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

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

inline rte_be64_t address_of(Extent extent) noexcept {
    return rte_cpu_to_be_64(reinterpret_cast<std::uintptr_t>(extent.data));
}

inline mlx5_wqe_data_seg pointer_to(Extent extent) noexcept {
    return {rte_cpu_to_be_32(extent.length), rte_cpu_to_be_32(extent.key), address_of(extent)};
}

class SendRing {
    static constexpr std::uint32_t unit_size = 16;
    static constexpr std::uint32_t control_size = sizeof(mlx5_wqe_ctrl_seg);
    static constexpr std::uint32_t inline_offset = control_size + sizeof(mlx5_wqe_inl_data_seg);

public:
    /// No request takes more, so a ring has room for a quarter as many requests as it has blocks.
    static constexpr std::uint32_t largest_request = 4;
    static constexpr std::uint32_t max_inline = largest_request * block_size - inline_offset;

    SendRing() = default;
    SendRing(const mlx5dv_qp& qp, std::uint32_t qp_number) noexcept
        : blocks_{static_cast<std::byte*>(qp.sq.buf)},
          record_{&qp.dbrec[MLX5_SND_DBR]},
          mask_{qp.sq.wqe_cnt - 1},
          qp_field_{qp_number << 8} {}

    /// Copies 1 to `max_inline` bytes into the ring, by whole blocks: `max_inline` are readable.
    void send_inline(const std::byte* data, std::uint32_t length) noexcept {
        constexpr std::uint32_t in_first_block = block_size - inline_offset;
        std::byte* wqe =
            start(MLX5_OPCODE_SEND, (inline_offset + length + unit_size - 1) / unit_size);
        put(wqe + control_size, rte_cpu_to_be_32(length | MLX5_INLINE_SEG));
        std::memcpy(wqe + inline_offset, data, in_first_block);
        for (std::uint32_t done = in_first_block; done < length; done += block_size) {
            std::memcpy(block(head_++), data + done, block_size);
        }
    }

    /// `source` is not empty, here and in `write`: the adapter takes a length of 0 for 2 GiB.
    void send(Extent source) noexcept {
        put(start(MLX5_OPCODE_SEND, 2) + control_size, pointer_to(source));
    }

    void write(Extent source, std::uint64_t address, std::uint32_t key) noexcept {
        std::byte* wqe = start(MLX5_OPCODE_RDMA_WRITE, 3);
        put(wqe + control_size,
            mlx5_wqe_raddr_seg{rte_cpu_to_be_64(address), rte_cpu_to_be_32(key), 0});
        put(wqe + control_size + sizeof(mlx5_wqe_raddr_seg), pointer_to(source));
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
        context.qpn_mkey = rte_cpu_to_be_32(qp_field_ | (new_key & 0xff));
        context.start_addr = address_of(sink);
        context.len = rte_cpu_to_be_64(sink.length);
        modify_key(key, MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE, fields, context, block_size / unit_size);

        // The translation is one entry, in the form of a data segment, padded to a block.
        std::byte* translation = block(head_++);
        std::memset(translation, 0, block_size);
        put(translation, pointer_to(sink));
    }

    /// Frees a window that this QP bound.
    void invalidate(std::uint32_t key) noexcept {
        mlx5_wqe_mkey_context_seg context{};
        context.free = MLX5_WQE_MKEY_CONTEXT_FREE;
        context.qpn_mkey = RTE_BE32(0xffffff00);
        modify_key(key, MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN, 0, context, 0);
    }

    /// The name that a CQE would give the last request.
    std::uint16_t last_index() const noexcept { return last_; }

    /// Asks for a CQE for the last request, which must not have been rung.
    void signal_last() noexcept {
        block(last_)[offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)] |= std::byte{MLX5_WQE_CTRL_CQ_UPDATE};
    }

    /// Hands the adapter the requests made since the last call, of which there is at least one.
    void ring(Doorbell& doorbell) noexcept {
        const std::uint32_t blocks = head_ - rung_;
        const bool lone = last_ == rung_;
        rung_ = head_;
        publish(record_, head_ & 0xffff);
        if (lone && blocks <= doorbell.blueflame_blocks()) {
            doorbell.blueflame(
                blocks, [ring = *this](std::uint32_t n) { return ring.block(ring.last_ + n); });
        } else {
            doorbell.ring(block(last_));
        }
    }

private:
    std::byte* block(std::uint32_t index) const noexcept {
        return blocks_ + std::size_t{index & mask_} * block_size;
    }

    /// Takes a WQE's first block, and writes its control segment.
    std::byte* start(std::uint8_t opcode, std::uint32_t units, std::uint32_t key = 0) noexcept {
        const std::uint32_t index = last_ = head_++;
        std::byte* wqe = block(index);
        const std::uint64_t name = (index & 0xffff) << 8 | opcode;
        const std::uint64_t flags = fence_;
        fence_ = 0;
        put(wqe, rte_cpu_to_be_64(name << 32 | qp_field_ | units));
        put(wqe + sizeof name, flags | rte_cpu_to_be_64(key));
        return wqe;
    }

    /// The first two blocks of a UMR, which changes the given fields of a key's context.
    void modify_key(std::uint32_t key, std::uint8_t check, std::uint64_t fields,
                    const mlx5_wqe_mkey_context_seg& context,
                    std::uint16_t translation_units) noexcept {
        mlx5_wqe_umr_ctrl_seg control{};
        control.flags =
            MLX5_WQE_UMR_CTRL_FLAG_INLINE | MLX5_WQE_UMR_CTRL_FLAG_TRNSLATION_OFFSET | check;
        control.klm_octowords = rte_cpu_to_be_16(translation_units);
        control.mkey_mask =
            rte_cpu_to_be_64(fields | MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE |
                             MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY | MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN);
        const std::uint32_t units = 2 * block_size / unit_size + translation_units;
        put(start(MLX5_OPCODE_UMR, units, key) + control_size, control);
        put(block(head_++), context);
        // What follows, such as the frame that names the key, must wait for the change.
        fence_ = RTE_BE64(std::uint64_t{MLX5_WQE_CTRL_INITIATOR_SMALL_FENCE} << 32);
    }

    std::byte* blocks_ = nullptr;
    volatile rte_be32_t* record_ = nullptr;
    rte_be64_t fence_ = 0;  ///< For the second word of the next control segment.
    std::uint32_t mask_ = 0;
    std::uint32_t qp_field_ = 0;
    // Counts of blocks, which wrap.
    std::uint32_t head_ = 0;
    std::uint32_t last_ = 0;  ///< Where the last WQE starts.
    std::uint32_t rung_ = 0;
};

/// For a QP whose receives have room for exactly one segment. They complete in order.
class ReceiveRing {
public:
    static constexpr std::uint32_t stride = sizeof(mlx5_wqe_data_seg);

    ReceiveRing() = default;
    explicit ReceiveRing(const mlx5dv_qp& qp) noexcept
        : slots_{static_cast<mlx5_wqe_data_seg*>(qp.rq.buf)},
          record_{&qp.dbrec[MLX5_RCV_DBR]},
          mask_{qp.rq.wqe_cnt - 1} {}

    void add(Extent buffer) noexcept { slots_[head_++ & mask_] = pointer_to(buffer); }
    /// Hands the adapter the buffers added. It needs no doorbell for them.
    void post() noexcept { publish(record_, head_); }

    /// The buffer that the next receive CQE is about.
    std::byte* oldest() const noexcept {
        return reinterpret_cast<std::byte*>(rte_be_to_cpu_64(slots_[tail_ & mask_].addr));
    }
    void drop_oldest() noexcept { ++tail_; }

private:
    mlx5_wqe_data_seg* slots_ = nullptr;
    volatile rte_be32_t* record_ = nullptr;
    std::uint32_t mask_ = 0;
    std::uint16_t head_ = 0;
    std::uint16_t tail_ = 0;
};

}  // namespace ulnet::driver::mlx5
