// What each WQE does, and the completions that it gives.

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "nic.hpp"

namespace ulnet::model {
namespace {

using Bytes = std::span<const std::byte>;

/// A syndrome, or one of these.
using Verdict = int;
constexpr Verdict success = 0, try_later = -1;

/// Reads a WQE's segments in order.
class Segments {
public:
    explicit Segments(Bytes wqe) : rest_{wqe} {}

    template <class Segment>
    Segment take() {
        Segment segment{};
        const Bytes bytes = take_bytes(sizeof segment);
        std::copy(bytes.begin(), bytes.end(), reinterpret_cast<std::byte*>(&segment));
        return segment;
    }
    Bytes take_bytes(std::size_t count) {
        if (count > rest_.size()) nic().violate("a WQE is shorter than its segments");
        const Bytes taken = rest_.first(std::min(count, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    std::size_t left() const { return rest_.size(); }

private:
    Bytes rest_;
};

mlx5_cqe64 entry_for(const Qp& qp, std::uint8_t opcode, std::uint16_t index, Verdict syndrome) {
    mlx5_cqe64 entry;
    // Fields that mean nothing in this entry hold rubbish, as they may in hardware.
    std::memset(&entry, 0x5a, sizeof entry);
    entry.app = 0;
    entry.srqn_uidx = htobe32(qp.user_index);
    entry.sop_drop_qpn = htobe32(0x5a << 24 | qp.number);
    entry.wqe_counter = htobe16(index);
    entry.op_own = opcode << 4;
    if (syndrome != success) {
        auto* bytes = reinterpret_cast<std::uint8_t*>(&entry);
        bytes[offsetof(mlx5_err_cqe, syndrome)] = syndrome;
        bytes[offsetof(mlx5_err_cqe, vendor_err_synd)] = syndrome ^ 0xf0;
    }
    return entry;
}

void fail_receive(Qp& qp, Verdict syndrome) {
    nic().complete(*qp.receive_cq, entry_for(qp, MLX5_CQE_RESP_ERR, qp.received++, syndrome));
    qp.state = IBV_QPS_ERR;
}

bool has_receive(const Qp& qp) {
    const std::uint16_t posted = qp.read_record(MLX5_RCV_DBR) - qp.received;
    if (posted <= qp.receive_count) return posted > 0;
    nic().violate("a receive ring was overrun");
    return false;
}

/// Stands for the transport's retries.
Verdict retry(Qp& qp, std::chrono::milliseconds patience, Verdict syndrome) {
    const auto now = std::chrono::steady_clock::now();
    if (!qp.stalled_since) qp.stalled_since = now;
    return nic().steppers > 0 || now - *qp.stalled_since > patience ? syndrome : try_later;
}
constexpr std::chrono::milliseconds wait_for_dead_peer{100}, wait_for_slow_peer{3000};

Verdict gather(const Qp& qp, Segments& segments, std::vector<std::byte>& message) {
    while (segments.left() > 0) {
        const std::uint32_t count = be32toh(segments.take<std::uint32_t>());
        if ((count & MLX5_INLINE_SEG) != 0) {
            const Bytes bytes = segments.take_bytes(count & ~MLX5_INLINE_SEG);
            message.insert(message.end(), bytes.begin(), bytes.end());
            segments.take_bytes(segments.left() % unit_size);
            if (nic().defect == Defect::garbles_inline_data) message.back() ^= std::byte{1};
            continue;
        }
        const std::uint32_t key = be32toh(segments.take<std::uint32_t>());
        const std::uint64_t address = be64toh(segments.take<std::uint64_t>());
        if (count == 0) nic().violate("a data segment of length 0 stands for 2 GiB");
        const std::byte* bytes = nic().translate(qp, key, address, count, 0);
        if (bytes == nullptr) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        message.insert(message.end(), bytes, bytes + count);
    }
    return success;
}

Verdict scatter(const Qp& qp, Bytes message, bool into_buffer) {
    const std::byte* wqe =
        qp.receive_ring + std::size_t{qp.received & (qp.receive_count - 1)} * qp.receive_stride;
    for (Segments segments{{wqe, qp.receive_stride}}; !message.empty() && segments.left() > 0;) {
        const auto segment = segments.take<mlx5_wqe_data_seg>();
        if (be32toh(segment.lkey) == MLX5_INVALID_LKEY) break;
        const auto count = std::min<std::size_t>(be32toh(segment.byte_count), message.size());
        std::byte* buffer = nic().translate(qp, be32toh(segment.lkey), be64toh(segment.addr), count,
                                            IBV_ACCESS_LOCAL_WRITE);
        if (buffer == nullptr) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        if (into_buffer) std::memcpy(buffer, message.data(), count);
        message = message.subspan(count);
    }
    return message.empty() ? success : Verdict{MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR};
}

Verdict deliver_send(Qp& qp, Qp& peer, Bytes message) {
    if (!has_receive(peer)) {
        return retry(qp, wait_for_slow_peer, MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR);
    }
    const bool in_cqe = peer.scatters_to_cqe && message.size() <= peer.receive_cq->entry_size / 2;
    if (const Verdict syndrome = scatter(peer, message, !in_cqe); syndrome != success) {
        fail_receive(peer, syndrome);
        return syndrome == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR
                   ? MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR
                   : MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
    }
    mlx5_cqe64 entry = entry_for(peer, MLX5_CQE_RESP_SEND, peer.received++, success);
    entry.byte_cnt = htobe32(message.size());
    nic().complete(*peer.receive_cq, entry, in_cqe ? message : Bytes{});
    ++nic().census.sends;
    return success;
}

Verdict deliver_write(Qp& peer, const mlx5_wqe_raddr_seg& sink, Bytes message) {
    std::byte* target = nic().translate(peer, be32toh(sink.rkey), be64toh(sink.raddr),
                                        message.size(), IBV_ACCESS_REMOTE_WRITE);
    if ((peer.access & IBV_ACCESS_REMOTE_WRITE) == 0 || (target == nullptr && !message.empty())) {
        peer.state = IBV_QPS_ERR;
        peer.events.raise(IBV_EVENT_QP_ACCESS_ERR);
        return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    }
    if (nic().defect == Defect::misplaces_writes) ++target;
    std::copy(message.begin(), message.end(), target);
    ++nic().census.writes;
    return success;
}

Verdict transmit(Qp& qp, Segments& segments, bool is_write) {
    const auto sink = is_write ? segments.take<mlx5_wqe_raddr_seg>() : mlx5_wqe_raddr_seg{};
    if (sink.reserved != 0) nic().violate("a WQE sets reserved bits");
    std::vector<std::byte> message;
    if (const Verdict verdict = gather(qp, segments, message); verdict != success) return verdict;

    constexpr Verdict unanswered = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    const auto found = nic().qps.find(qp.peer);
    if (found == nic().qps.end()) return retry(qp, wait_for_dead_peer, unanswered);
    Qp& peer = found->second;
    if (peer.state == IBV_QPS_INIT) return retry(qp, wait_for_slow_peer, unanswered);
    if ((peer.state != IBV_QPS_RTR && peer.state != IBV_QPS_RTS) || peer.peer != qp.number) {
        return retry(qp, wait_for_dead_peer, unanswered);
    }
    return is_write ? deliver_write(peer, sink, message) : deliver_send(qp, peer, message);
}

/// Applies the fields of a key's context that the mask selects.
void apply_mask(Key& key, std::uint64_t mask, const mlx5_wqe_mkey_context_seg& context) {
    if ((mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_FREE) != 0) {
        key.free = (context.free & MLX5_WQE_MKEY_CONTEXT_FREE) != 0;
    }
    if ((mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_MKEY) != 0) key.tag = be32toh(context.qpn_mkey);
    if ((mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_QPN) != 0) {
        key.qp_number = be32toh(context.qpn_mkey) >> 8;
    }
    if ((mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_LEN) != 0) key.length = be64toh(context.len);
    if ((mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_START_ADDR) != 0) {
        key.start = be64toh(context.start_addr);
    }
    if ((mask & MLX5_WQE_UMR_CTRL_MKEY_MASK_ACCESS_REMOTE_WRITE) != 0) {
        const bool allowed =
            (context.access_flags & MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_REMOTE_WRITE) != 0;
        key.access = allowed ? IBV_ACCESS_REMOTE_WRITE : 0;
    }
}

/// Binds or invalidates a window.
Verdict modify_key(const Qp& qp, std::uint32_t name, Segments& segments) {
    constexpr Verdict refused = MLX5_CQE_SYNDROME_MW_BIND_ERR;
    const auto control = segments.take<mlx5_wqe_umr_ctrl_seg>();
    const auto context = segments.take<mlx5_wqe_mkey_context_seg>();
    if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_INLINE) == 0 || control.translation_offset != 0 ||
        segments.left() != be16toh(control.klm_octowords) * unit_size) {
        nic().violate("a UMR's translation is not the rest of its WQE");
    }
    const auto found = nic().keys.find(name >> 8);
    if (found == nic().keys.end()) return refused;
    Key key = found->second;
    if (!key.window || key.pd != qp.pd) return refused;
    if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_FREE) != 0 && !key.free) return refused;
    if ((control.flags & MLX5_WQE_UMR_CTRL_FLAG_CHECK_QPN) != 0 && key.qp_number != qp.number) {
        return refused;
    }

    apply_mask(key, be64toh(control.mkey_mask), context);
    if (key.free) {
        ++nic().census.invalidations;
        if (nic().defect == Defect::ignores_invalidation) return success;
    } else {
        const auto extent = segments.take<mlx5_wqe_umr_klm_seg>();
        key.parent = be32toh(extent.mkey);
        key.translated = be64toh(extent.address);
        if (be32toh(extent.byte_count) != key.length ||
            nic().translate(qp, key.parent, key.translated, key.length,
                            IBV_ACCESS_MW_BIND | IBV_ACCESS_LOCAL_WRITE) == nullptr) {
            return refused;
        }
        ++nic().census.binds;
    }
    found->second = key;
    return success;
}

Verdict execute(Qp& qp, const mlx5_wqe_ctrl_seg& control, Segments& segments) {
    if (qp.state == IBV_QPS_ERR) return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    if (qp.planted_syndrome != 0) return std::exchange(qp.planted_syndrome, 0);
    if (qp.state != IBV_QPS_RTS) nic().violate("a request was posted before RTS");
    if (qp.fence_due && (control.fm_ce_se & 0xe0) == 0) {
        nic().violate("the request after a UMR has no fence");
    }
    const std::uint32_t opcode = be32toh(control.opmod_idx_opcode) & 0xff0000ff;
    if (opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_RDMA_WRITE) {
        return transmit(qp, segments, opcode == MLX5_OPCODE_RDMA_WRITE);
    }
    if (opcode == MLX5_OPCODE_UMR) return modify_key(qp, be32toh(control.imm), segments);
    nic().violate(fmt::format("opcode {:#x} is not modelled", opcode));
    return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

/// The rule that the next WQE's framing breaks, if any.
const char* misframed(const Qp& qp, const mlx5_wqe_ctrl_seg& control, std::size_t blocks) {
    if (static_cast<std::uint16_t>(qp.announced - qp.reported) > qp.send_blocks) {
        return "a send ring was overrun";
    }
    if (static_cast<std::uint16_t>(be32toh(control.opmod_idx_opcode) >> 8) != qp.executed ||
        be32toh(control.qpn_ds) >> 8 != qp.number || blocks == 0) {
        return "the record covers a block that holds no WQE of that index";
    }
    if (blocks > static_cast<std::uint16_t>(qp.announced - qp.executed)) {
        return "the record ends inside a WQE";
    }
    if (control.dci_stream_channel_id != 0) return "a WQE sets reserved bits";
    return nullptr;
}

bool run_request(Qp& qp) {
    if (qp.executed == qp.announced) return false;
    const std::vector<std::byte> wqe = qp.fetch(qp.executed);
    const std::size_t blocks = (wqe.size() + block_size - 1) / block_size;
    Segments segments{wqe};
    const auto control = wqe.empty() ? mlx5_wqe_ctrl_seg{} : segments.take<mlx5_wqe_ctrl_seg>();
    if (const char* rule = misframed(qp, control, blocks)) {
        nic().violate(rule);
        qp.executed = qp.announced;
        return false;
    }

    const Verdict verdict = execute(qp, control, segments);
    if (verdict == try_later) return false;
    const std::uint32_t opcode = be32toh(control.opmod_idx_opcode) & 0xff;
    const std::uint16_t index = qp.executed;
    qp.executed += blocks;
    qp.stalled_since.reset();
    qp.fence_due = opcode == MLX5_OPCODE_UMR;
    if (verdict != success) qp.state = IBV_QPS_ERR;
    if (verdict != success || (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0) {
        mlx5_cqe64 entry =
            entry_for(qp, verdict == success ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR, index, verdict);
        entry.sop_drop_qpn = htobe32(opcode << 24 | qp.number);
        qp.reported = qp.executed;
        nic().complete(*qp.send_cq, entry);
    }
    return true;
}

}  // namespace

bool run_queues(Qp& qp) {
    bool worked = false;
    while (run_request(qp)) worked = true;
    while (qp.state == IBV_QPS_ERR && has_receive(qp)) {
        fail_receive(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
        worked = true;
    }
    return worked;
}

}  // namespace ulnet::model
