// The adapter's loop: doorbells in, completions and events out.

#include "nic.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <set>
#include <thread>

namespace ulnet::model {
namespace {

constexpr std::uint32_t index_mask = 0xffffff;

std::condition_variable& steppers_gone() {
    static auto* const condition = new std::condition_variable;
    return *condition;
}

std::uint64_t take_register(std::byte* where) {
    auto* word = reinterpret_cast<std::uint64_t*>(where);
    if (__atomic_load_n(word, __ATOMIC_RELAXED) == 0) return 0;
    return be64toh(__atomic_exchange_n(word, 0, __ATOMIC_ACQ_REL));
}

void check_send_doorbell(const Nic& nic, const std::byte* doorbell, std::uint64_t value) {
    const auto named = nic.qps.find((value >> 8) & index_mask);
    if (named == nic.qps.end() || named->second.state == IBV_QPS_RESET) return;
    const Qp& qp = named->second;
    const auto covered = static_cast<std::int16_t>(qp.read_record(MLX5_SND_DBR) - (value >> 40));
    if (qp.doorbell != doorbell) nic.violate("a doorbell was rung on another QP's register");
    if (covered <= 0) nic.violate("a doorbell names a WQE that the record does not cover");
}

// A store to a register can overwrite another QP's before the model looks, so one doorbell makes
// it read the records of all the QPs that share the register.
void hear_send_doorbells(Nic& nic) {
    std::set<const std::byte*> rung;
    for (auto& [number, qp] : nic.qps) {
        for (std::byte* half : {qp.doorbell, qp.doorbell + half_register}) {
            if (const std::uint64_t value = take_register(half); value != 0) {
                check_send_doorbell(nic, qp.doorbell, value);
                rung.insert(qp.doorbell);
            }
        }
    }
    for (auto& [number, qp] : nic.qps) {
        if (rung.contains(qp.doorbell) && qp.state != IBV_QPS_RESET) {
            qp.announced = qp.read_record(MLX5_SND_DBR);
        }
    }
}

void hear_arm_doorbell(Nic& nic, const Context& context) {
    if (take_register(context.fixed_pages[0] + MLX5_CQ_DOORBELL) == 0) return;
    for (auto& [number, cq] : nic.cqs) {
        if (cq.context != &context) continue;
        const std::uint32_t request =
            be32toh(__atomic_exchange_n(&cq.record[1], arm_taken, __ATOMIC_ACQ_REL));
        // A request under the sequence number of the last event is taken for a late duplicate.
        if (request != arm_taken && request >> 28 != cq.spent_sequence) cq.armed = request;
    }
}

void notify_if_due(Cq& cq) {
    if (!cq.armed || ((*cq.armed ^ cq.produced) & index_mask) == 0) return;
    cq.spent_sequence = *cq.armed >> 28;
    cq.armed.reset();
    if (nic().defect != Defect::never_notifies) cq.events.raise();
}

[[noreturn]] void run_nic() {
    constexpr unsigned eager_steps = 50;
    for (unsigned idle = 0;;) {
        {
            std::unique_lock lock{nic().mutex};
            steppers_gone().wait(lock, [] { return nic().steppers == 0; });
            idle = nic().step() ? 0 : idle + 1;
        }
        std::this_thread::sleep_for(std::chrono::microseconds{idle < eager_steps ? 1 : 200});
    }
}

}  // namespace

Nic& nic() {
    static auto* const instance = new Nic;  // Its thread outlives main.
    return *instance;
}

void start_nic_thread() {
    static std::once_flag started;
    std::call_once(started, [] { std::thread{run_nic}.detach(); });
}

std::vector<std::byte> Qp::fetch(std::uint16_t index) const {
    const auto* control = reinterpret_cast<const mlx5_wqe_ctrl_seg*>(block(index));
    std::vector<std::byte> wqe((be32toh(control->qpn_ds) & 0x3f) * unit_size);
    for (std::size_t done = 0; done < wqe.size(); done += block_size) {
        std::memcpy(&wqe[done], block(index++), std::min(block_size, wqe.size() - done));
    }
    return wqe;
}

bool Nic::step() {
    judge_watched_doorbell();
    hear_send_doorbells(*this);
    bool worked = false;
    // One QP's failure can put another, already visited, in the error state.
    for (bool again = true; again; worked |= again) {
        again = false;
        for (auto& [number, qp] : qps) again |= run_queues(qp);
    }
    // By way of the CQs, because a context without any may have unmapped its pages.
    for (const auto& [number, cq] : cqs) hear_arm_doorbell(*this, *cq.context);
    for (auto& [number, cq] : cqs) notify_if_due(cq);
    return worked;
}

void Nic::violate(const std::string& rule) const {
    if (violations != nullptr) {
        *violations += rule + '\n';
        return;
    }
    fmt::print(stderr, "mlx5 model: {}\n", rule);
    std::abort();
}

void Nic::complete(Cq& cq, const mlx5_cqe64& entry, std::span<const std::byte> payload) {
    const std::uint32_t consumed = be32toh(__atomic_load_n(&cq.record[0], __ATOMIC_ACQUIRE));
    if (((cq.produced - consumed) & index_mask) >= cq.count) return violate("a CQ was overrun");

    std::byte* slot = cq.entries + std::size_t{cq.produced & (cq.count - 1)} * cq.entry_size;
    std::byte* last_64 = slot + cq.entry_size - sizeof entry;
    std::uint8_t op_own = entry.op_own | ((cq.produced & cq.count) != 0 ? 1 : 0);
    std::memcpy(last_64, &entry, offsetof(mlx5_cqe64, op_own));
    if (!payload.empty()) {
        const bool small = payload.size() <= 32;
        std::memcpy(small ? last_64 : slot, payload.data(), payload.size());
        op_own |= small ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
        ++census.scattered_to_cqe;
    }
    __atomic_store_n(&reinterpret_cast<mlx5_cqe64*>(last_64)->op_own, op_own, __ATOMIC_RELEASE);
    ++cq.produced;
}

std::byte* Nic::translate(const Qp& qp, std::uint32_t key, std::uint64_t address,
                          std::uint64_t length, unsigned access) const {
    const auto found = keys.find(key >> 8);
    if (found == keys.end()) return nullptr;
    const Key& entry = found->second;
    if (entry.free || entry.tag != (key & 0xff) || entry.pd != qp.pd) return nullptr;
    if ((entry.access & access) != access) return nullptr;
    const std::uint64_t offset = address - entry.start;
    if (offset > entry.length || length > entry.length - offset) return nullptr;
    if (!entry.window) return reinterpret_cast<std::byte*>(address);
    if (access != IBV_ACCESS_REMOTE_WRITE || entry.qp_number != qp.number) return nullptr;
    return translate(qp, entry.parent, entry.translated + offset, length, IBV_ACCESS_LOCAL_WRITE);
}

Stepped::Stepped() {
    const std::lock_guard lock{nic().mutex};
    ++nic().steppers;
}

Stepped::~Stepped() {
    const std::lock_guard lock{nic().mutex};
    --nic().steppers;
    steppers_gone().notify_all();
}

void step() {
    const std::lock_guard lock{nic().mutex};
    nic().step();
}

Violations::Violations() {
    const std::lock_guard lock{nic().mutex};
    nic().violations = &text_;
}

Violations::~Violations() {
    const std::lock_guard lock{nic().mutex};
    nic().violations = nullptr;
}

std::string Violations::take() {
    const std::lock_guard lock{nic().mutex};
    return std::exchange(text_, {});
}

void fail_next_request(std::uint32_t qp_number, std::uint8_t syndrome) {
    const std::lock_guard lock{nic().mutex};
    nic().qps.at(qp_number).planted_syndrome = syndrome;
}

void number_next_qp(std::uint32_t qp_number) {
    const std::lock_guard lock{nic().mutex};
    nic().next_qp_number = qp_number;
}

void set_defect(Defect defect) {
    const std::lock_guard lock{nic().mutex};
    nic().defect = defect;
}

void use_ethernet(bool ethernet) { nic().ethernet = ethernet; }

int own_gid_index() { return nic().ethernet ? 1 : 0; }

Census census() {
    const std::lock_guard lock{nic().mutex};
    Census result = nic().census;
    result.live_objects = nic().qps.size() + nic().cqs.size() + nic().keys.size();
    return result;
}

}  // namespace ulnet::model
