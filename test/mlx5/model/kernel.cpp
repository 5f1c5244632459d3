// The uverbs commands that make and destroy the adapter's objects.

#include <endian.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>

#include <algorithm>
#include <cstring>

#include "nic.hpp"

namespace ulnet::model {
namespace {

constexpr unsigned fixed_registers = 16, queue_limit = 32768;
constexpr std::uint16_t own_lid = 1;
/// The second in sysfs.
constexpr ibv_gid roce_gid{.raw = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}};

/// A command and its reply are each the core's struct, and then the provider's.
class Command {
public:
    explicit Command(std::span<const std::byte> bytes) : rest_{bytes} {
        header_ = take<ib_uverbs_cmd_hdr>();
        if (header_.out_words == 0 || (header_.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0) {
            return;
        }
        std::byte* reply = nullptr;
        std::memcpy(&reply, rest_.data(), sizeof reply);
        reply_ = {reply, header_.out_words * std::size_t{4}};
        std::fill(reply_.begin(), reply_.end(), std::byte{0});
    }

    std::uint32_t code() const { return header_.command; }

    template <class Part>
    const Part& take() {
        const auto* part = reinterpret_cast<const Part*>(rest_.data());
        rest_ = rest_.subspan(std::min(sizeof(Part), rest_.size()));
        return *part;
    }
    template <class Part>
    Part& reply() {
        auto* part = reinterpret_cast<Part*>(reply_.data());
        reply_ = reply_.subspan(std::min(sizeof(Part), reply_.size()));
        return *part;
    }

private:
    ib_uverbs_cmd_hdr header_{};
    std::span<const std::byte> rest_;
    std::span<std::byte> reply_;
};

/// Numbers are reused at once, which is the hardest case for a driver.
template <class Table>
std::uint32_t lowest_unused(const Table& table, std::uint32_t number) {
    while (table.contains(number)) ++number;
    return number;
}

int get_context(Context& context, Command& command) {
    context.async_events = std::make_shared<EventFile>(sizeof(ib_uverbs_async_event_desc));
    auto& core = command.reply<ib_uverbs_get_context_resp>();
    core.async_fd = context.async_events->reader();
    core.num_comp_vectors = 1;
    auto& reply = command.reply<mlx5_ib_alloc_ucontext_resp>();
    reply.qp_tab_size = 1 << 18;
    reply.bf_reg_size = register_size;
    reply.tot_bfregs = fixed_registers;
    reply.num_dyn_bfregs = 256;
    reply.log_uar_size = 12;
    reply.num_uars_per_page = 1;
    reply.cache_line_size = 64;
    reply.max_sq_desc_sz = largest_wqe;
    reply.max_rq_desc_sz = 512;
    reply.max_send_wqebb = reply.max_recv_wr = reply.max_srq_recv_wr = queue_limit;
    reply.num_ports = 1;
    reply.cqe_version = 1;
    return 0;
}

int query_device(Command& command) {
    auto& reply = command.reply<ib_uverbs_query_device_resp>();
    reply.vendor_id = 0x02c9;
    reply.vendor_part_id = 4119;
    reply.phys_port_cnt = 1;
    reply.max_mr_size = UINT64_MAX;
    reply.max_qp = 1 << 18;
    reply.max_qp_wr = queue_limit;
    reply.max_sge = 30;
    reply.max_cq = reply.max_mr = reply.max_pd = 1 << 24;
    reply.max_cqe = (1 << 22) - 1;
    reply.max_qp_rd_atom = reply.max_qp_init_rd_atom = 16;
    if (nic().defect != Defect::no_windows) {
        reply.max_mw = 1 << 24;
        reply.device_cap_flags =
            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS;
    }
    return 0;
}

int query_port(Command& command) {
    auto& reply = command.reply<ib_uverbs_query_port_resp>();
    reply.state = nic().defect == Defect::port_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
    reply.max_mtu = reply.active_mtu = IBV_MTU_4096;
    reply.max_msg_sz = 1 << 30;
    reply.lid = nic().ethernet ? 0 : own_lid;
    reply.gid_tbl_len = 2;
    reply.pkey_tbl_len = 1;
    reply.active_width = 2;   // Four lanes
    reply.active_speed = 32;  // of 25 Gb/s.
    reply.link_layer = nic().ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

/// Returns the key's name, whose upper 24 bits are also its handle.
std::uint32_t add_key(Key key) {
    const std::uint32_t index = lowest_unused(nic().keys, 0x1234);
    key.tag = ++nic().last_tag;
    nic().keys.emplace(index, key);
    return index << 8 | key.tag;
}

int register_memory(Command& command) {
    const auto& request = command.take<ib_uverbs_reg_mr>();
    if (request.length == 0) return EINVAL;
    auto& reply = command.reply<ib_uverbs_reg_mr_resp>();
    reply.lkey = reply.rkey = add_key({.pd = request.pd_handle,
                                       .access = request.access_flags,
                                       .start = request.start,
                                       .length = request.length});
    reply.mr_handle = reply.lkey >> 8;
    return 0;
}

int allocate_window(Command& command) {
    const auto& request = command.take<ib_uverbs_alloc_mw>();
    if (request.mw_type != IBV_MW_TYPE_2 || nic().defect == Defect::no_windows) return EOPNOTSUPP;
    auto& reply = command.reply<ib_uverbs_alloc_mw_resp>();
    reply.rkey = add_key({.window = true, .free = true, .pd = request.pd_handle});
    reply.mw_handle = reply.rkey >> 8;
    return 0;
}

int refuse_busy(const std::string& rule) {
    nic().violate(rule);
    return EBUSY;
}

int deallocate_pd(Command& command) {
    const auto in_pd = [pd = command.take<ib_uverbs_dealloc_pd>().pd_handle](const auto& entry) {
        return entry.second.pd == pd;
    };
    const bool used = std::any_of(nic().keys.begin(), nic().keys.end(), in_pd) ||
                      std::any_of(nic().qps.begin(), nic().qps.end(), in_pd);
    return used ? refuse_busy("a PD was freed while in use") : 0;
}

int create_channel(Command& command) {
    auto channel = std::make_shared<EventFile>(sizeof(ib_uverbs_comp_event_desc));
    command.reply<ib_uverbs_create_comp_channel_resp>().fd = channel->reader();
    report_close_of(channel->reader());
    nic().channels[channel->reader()] = channel;
    return 0;
}

int create_cq(Context& context, Command& command) {
    const auto& core = command.take<ib_uverbs_create_cq>();
    const auto& request = command.take<mlx5_ib_create_cq>();
    Cq cq{.context = &context,
          .entries = reinterpret_cast<std::byte*>(request.buf_addr),
          .record = reinterpret_cast<std::uint32_t*>(request.db_addr),
          .count = core.cqe + 1,
          .entry_size = request.cqe_size,
          .events = {.user_handle = core.user_handle}};
    if (core.comp_channel >= 0) cq.events.file = nic().channels.at(core.comp_channel);
    cq.record[1] = arm_taken;
    const std::uint32_t number = lowest_unused(nic().cqs, 0x400);
    nic().cqs.emplace(number, cq);

    auto& reply = command.reply<ib_uverbs_create_cq_resp>();
    reply.cq_handle = number;
    reply.cqe = core.cqe;
    command.reply<mlx5_ib_create_cq_resp>().cqn = number;
    return 0;
}

int destroy_cq(Command& command) {
    const std::uint32_t number = command.take<ib_uverbs_destroy_cq>().cq_handle;
    const Cq& cq = nic().cqs.at(number);
    for (const auto& [qp_number, qp] : nic().qps) {
        if (qp.send_cq == &cq || qp.receive_cq == &cq) {
            return refuse_busy("a CQ was destroyed while in use");
        }
    }
    command.reply<ib_uverbs_destroy_cq_resp>().comp_events_reported = cq.events.close();
    nic().cqs.erase(number);
    return 0;
}

std::byte* register_at(const std::vector<std::byte*>& pages, unsigned index) {
    return pages.at(index / registers_per_page) + first_register +
           index % registers_per_page * register_size;
}

int create_qp(Context& context, Command& command) {
    const auto& core = command.take<ib_uverbs_create_qp>();
    const auto& request = command.take<mlx5_ib_create_qp>();
    if (core.qp_type != IBV_QPT_RC || core.is_srq != 0) return EOPNOTSUPP;
    // Register 0 has no BlueFlame. The others go round, so that QPs come to share them.
    const unsigned fixed = 1 + context.next_fixed_register++ % (fixed_registers - 1);
    auto* rings = reinterpret_cast<std::byte*>(request.buf_addr);
    const Qp qp{.context = &context,
                .number = nic().next_qp_number.value_or(lowest_unused(nic().qps, 0x10203)),
                .user_index = request.uidx,
                .pd = core.pd_handle,
                .send_cq = &nic().cqs.at(core.send_cq_handle),
                .receive_cq = &nic().cqs.at(core.recv_cq_handle),
                .receive_ring = rings,
                .receive_count = request.rq_wqe_count,
                .receive_stride = 1U << request.rq_wqe_shift,
                .send_ring = rings + (request.rq_wqe_count << request.rq_wqe_shift),
                .send_blocks = request.sq_wqe_count,
                .record = reinterpret_cast<std::uint32_t*>(request.db_addr),
                .doorbell = (request.flags & MLX5_QP_FLAG_BFREG_INDEX) != 0
                                ? register_at(context.domain_pages, request.bfreg_index)
                                : register_at(context.fixed_pages, fixed),
                .scatters_to_cqe = (request.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0,
                .events = {.file = context.async_events, .user_handle = core.user_handle}};
    nic().qps.emplace(qp.number, qp);
    nic().next_qp_number.reset();

    auto& reply = command.reply<ib_uverbs_create_qp_resp>();
    reply.qp_handle = reply.qpn = qp.number;
    reply.max_send_wr = core.max_send_wr;
    reply.max_recv_wr = core.max_recv_wr;
    reply.max_send_sge = core.max_send_sge;
    reply.max_recv_sge = core.max_recv_sge;
    reply.max_inline_data = core.max_inline_data;
    // This index counts four registers to a page.
    command.reply<mlx5_ib_create_qp_resp>().bfreg_index =
        fixed / registers_per_page * 4 + fixed % registers_per_page;
    return 0;
}

/// The attributes that the InfiniBand specification requires for the move up to a state.
unsigned required_for(ibv_qp_state state) {
    if (state == IBV_QPS_INIT) return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    if (state == IBV_QPS_RTR) {
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    }
    return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
           IBV_QP_MAX_QP_RD_ATOMIC;
}

bool may_move(ibv_qp_state from, ibv_qp_state to, unsigned mask) {
    if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) return true;
    if (to == from) return to == IBV_QPS_INIT || to == IBV_QPS_RTS;
    return to == from + 1 && to <= IBV_QPS_RTS && (mask & required_for(to)) == required_for(to);
}

bool leads_home(const ib_uverbs_qp_dest& path) {
    if (!nic().ethernet) return path.dlid == own_lid;
    return path.is_global != 0 && path.sgid_index == own_gid_index() &&
           std::memcmp(path.dgid, &roce_gid, sizeof roce_gid) == 0;
}

int modify_qp(Command& command) {
    const auto& request = command.take<ib_uverbs_modify_qp>();
    Qp& qp = nic().qps.at(request.qp_handle);
    const auto state = (request.attr_mask & IBV_QP_STATE) != 0
                           ? static_cast<ibv_qp_state>(request.qp_state)
                           : qp.state;
    if (!may_move(qp.state, state, request.attr_mask)) return EINVAL;
    if ((request.attr_mask & IBV_QP_AV) != 0 && !leads_home(request.dest)) return ENETUNREACH;
    if ((request.attr_mask & IBV_QP_DEST_QPN) != 0) qp.peer = request.dest_qp_num;
    if ((request.attr_mask & IBV_QP_ACCESS_FLAGS) != 0) qp.access = request.qp_access_flags;
    qp.state = state;
    if (state == IBV_QPS_RESET) {
        qp.announced = qp.executed = qp.reported = qp.received = 0;
        qp.fence_due = false;
    }
    if (state == IBV_QPS_ERR) run_queues(qp);
    return 0;
}

int destroy_qp(Command& command) {
    const std::uint32_t number = command.take<ib_uverbs_destroy_qp>().qp_handle;
    // Otherwise its last doorbell would be taken for one of the next QP with this number.
    nic().step();
    command.reply<ib_uverbs_destroy_qp_resp>().events_reported =
        nic().qps.at(number).events.close();
    nic().qps.erase(number);
    return 0;
}

}  // namespace

int attributes_for(ibv_qp_state state, std::uint32_t peer_qp_number, ibv_qp_attr& attributes) {
    attributes = {.qp_state = state,
                  .path_mtu = IBV_MTU_4096,
                  .dest_qp_num = peer_qp_number,
                  .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
                  .ah_attr = {.grh = {.dgid = roce_gid, .sgid_index = 1},
                              .dlid = own_lid,
                              .is_global = nic().ethernet,
                              .port_num = 1},
                  .port_num = 1};
    return static_cast<int>(IBV_QP_STATE | required_for(state));
}

void open_context(int fd) {
    start_nic_thread();
    const std::lock_guard lock{nic().mutex};
    nic().contexts[fd] = {};
}

void close_file(int fd) {
    const std::lock_guard lock{nic().mutex};
    if (const auto channel = nic().channels.extract(fd)) return;
    const auto in_context = [context = &nic().contexts.at(fd)](const auto& entry) {
        return entry.second.context == context;
    };
    std::erase_if(nic().qps, in_context);
    std::erase_if(nic().cqs, in_context);
    nic().contexts.erase(fd);
}

void add_doorbell_page(int fd, std::uint64_t page_offset, std::byte* page) {
    const std::lock_guard lock{nic().mutex};
    Context& context = nic().contexts.at(fd);
    const bool for_domain = (page_offset >> 8 & 0xff) == MLX5_IB_MMAP_ALLOC_WC;
    (for_domain ? context.domain_pages : context.fixed_pages).push_back(page);
}

int run_command(int fd, std::span<const std::byte> bytes) {
    const std::lock_guard lock{nic().mutex};
    Context& context = nic().contexts.at(fd);
    Command command{bytes};
    switch (command.code()) {
        case IB_USER_VERBS_CMD_GET_CONTEXT:
            return get_context(context, command);
        case IB_USER_VERBS_CMD_QUERY_DEVICE:
            return query_device(command);
        case IB_USER_VERBS_CMD_QUERY_PORT:
            return query_port(command);
        case IB_USER_VERBS_CMD_ALLOC_PD:
            command.reply<ib_uverbs_alloc_pd_resp>().pd_handle = ++nic().last_pd;
            return 0;
        case IB_USER_VERBS_CMD_DEALLOC_PD:
            return deallocate_pd(command);
        case IB_USER_VERBS_CMD_REG_MR:
            return register_memory(command);
        case IB_USER_VERBS_CMD_ALLOC_MW:
            return allocate_window(command);
        case IB_USER_VERBS_CMD_DEREG_MR:
        case IB_USER_VERBS_CMD_DEALLOC_MW:
            return nic().keys.erase(command.take<std::uint32_t>()) == 1 ? 0 : EINVAL;
        case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
            return create_channel(command);
        case IB_USER_VERBS_CMD_CREATE_CQ:
            return create_cq(context, command);
        case IB_USER_VERBS_CMD_DESTROY_CQ:
            return destroy_cq(command);
        case IB_USER_VERBS_CMD_CREATE_QP:
            return create_qp(context, command);
        case IB_USER_VERBS_CMD_MODIFY_QP:
            return modify_qp(command);
        case IB_USER_VERBS_CMD_DESTROY_QP:
            return destroy_qp(command);
        default:
            return EOPNOTSUPP;
    }
}

}  // namespace ulnet::model
