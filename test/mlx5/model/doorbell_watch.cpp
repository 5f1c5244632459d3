// Stores do not tell the model when they happen, so this makes two of them fault: the first to the
// doorbell record, and the first to the doorbell register.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "nic.hpp"

namespace ulnet::model {
namespace {

struct Watch {
    const Qp* qp = nullptr;
    struct sigaction earlier {};
    std::vector<std::byte> ring_at_record;
    std::optional<std::uint16_t> record_at_doorbell;
    // Of the last post that was watched.
    const Qp* last_qp = nullptr;
    std::uint16_t last_record = 0;
    const std::byte* last_half = nullptr;
};
Watch watch;
const std::uintptr_t page_size = sysconf(_SC_PAGESIZE);

void* page_of(const void* address) {
    return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) & ~(page_size - 1));
}

void set_writable(const void* address, bool writable) {
    mprotect(page_of(address), page_size, writable ? PROT_READ | PROT_WRITE : PROT_READ);
}

void on_fault(int /*signal*/, siginfo_t* fault, void* /*context*/) {
    const Qp& qp = *watch.qp;
    if (page_of(fault->si_addr) == page_of(qp.record)) {
        std::memcpy(watch.ring_at_record.data(), qp.send_ring, watch.ring_at_record.size());
    } else if (page_of(fault->si_addr) == page_of(qp.doorbell)) {
        watch.record_at_doorbell = qp.read_record(MLX5_SND_DBR);
    } else {
        sigaction(SIGSEGV, &watch.earlier, nullptr);
        return;
    }
    set_writable(fault->si_addr, true);
}

bool all_zero(const std::byte* first, const std::byte* last) {
    return std::all_of(first, last, [](std::byte byte) { return byte == std::byte{0}; });
}

const char* judge_register(const Qp& qp, std::uint16_t record) {
    const bool first_used = !all_zero(qp.doorbell, qp.doorbell + half_register);
    const bool second_used = !all_zero(qp.doorbell + half_register, qp.doorbell + register_size);
    if (first_used == second_used) return "a post must write to one half of the register";
    const std::byte* half = first_used ? qp.doorbell : qp.doorbell + half_register;
    const bool follows_last = watch.last_qp == &qp && watch.last_record == qp.announced;
    if (std::exchange(watch.last_half, half) == half && follows_last) {
        return "the register's halves do not alternate";
    }
    watch.last_qp = &qp;
    watch.last_record = record;

    const auto* control = reinterpret_cast<const mlx5_wqe_ctrl_seg*>(half);
    const std::uint16_t index = be32toh(control->opmod_idx_opcode) >> 8;
    const std::vector<std::byte> wqe = qp.fetch(index);
    const std::size_t blocks = (wqe.size() + block_size - 1) / block_size;
    if (blocks == 0 || static_cast<std::uint16_t>(index + blocks) != record ||
        std::memcmp(half, wqe.data(), 8) != 0) {
        return "the doorbell does not name the last WQE";
    }
    if (all_zero(half + 8, half + half_register)) return nullptr;
    if (index != qp.announced) return "BlueFlame was used for more than one WQE";
    if (wqe.size() > half_register || std::memcmp(half, wqe.data(), wqe.size()) != 0) {
        return "the BlueFlame copy differs from the WQE";
    }
    ++nic().census.blueflame_posts;
    return nullptr;
}

const char* judge(const Qp& qp) {
    const std::uint16_t record = qp.read_record(MLX5_SND_DBR);
    if (!watch.record_at_doorbell) return "the doorbell was not rung";
    if (*watch.record_at_doorbell != record) return "the doorbell was rung before its record";
    if (std::memcmp(watch.ring_at_record.data(), qp.send_ring, watch.ring_at_record.size()) != 0) {
        return "a WQE was written after the record that covers it";
    }
    return judge_register(qp, record);
}

}  // namespace

void watch_doorbell(std::uint32_t qp_number) {
    const std::lock_guard lock{nic().mutex};
    const Qp& qp = nic().qps.at(qp_number);
    watch.qp = &qp;
    watch.ring_at_record.resize(qp.send_blocks * block_size);
    watch.record_at_doorbell.reset();
    std::memset(qp.doorbell, 0, register_size);

    struct sigaction action {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, &watch.earlier);
    set_writable(qp.record, false);
    set_writable(qp.doorbell, false);
}

void judge_watched_doorbell() {
    if (watch.qp == nullptr) return;
    const Qp& qp = *std::exchange(watch.qp, nullptr);
    set_writable(qp.record, true);
    set_writable(qp.doorbell, true);
    sigaction(SIGSEGV, &watch.earlier, nullptr);
    if (const char* rule = judge(qp)) nic().violate(rule);
}

}  // namespace ulnet::model
