#include "rdmacm/queue_core.hpp"

#include <algorithm>
#include <system_error>

#include <fmt/core.h>

namespace ulnet::driver::rdmacm {
namespace {

constexpr std::size_t first_cq_size = 2048;
/// What adapters pin for one entry of a CQ and of a send queue, near enough to explain a failure.
constexpr std::size_t cq_entry_bytes = 64, send_entry_bytes = 512;

}  // namespace

Result<> QueueCore::open() {
    channel_.reset(ibv_create_comp_channel(adapter_.context()));
    if (!channel_ || !wakers_.add(channel_->fd) || !wakers_.add(pools_.bell().fd())) {
        return fail(system_error("make a completion channel"));
    }
    return pools_.open();
}

Result<QpSize> QueueCore::size_for(unsigned depth) const {
    const ibv_device_attr& limits = adapter_.limits();
    // A lane counts requests in 16 bits.
    const auto most = static_cast<unsigned>(std::min(limits.max_qp_wr, 0xffff));
    const QpSize size = qp_size(std::min(depth, most));
    if (size.sends <= most && size.sends + size.receives <= static_cast<unsigned>(limits.max_cqe)) {
        return size;
    }
    return fail(Errc::too_large, fmt::format("a queue depth of {} is more than {} supports; lower "
                                             "peer_credits",
                                             depth, adapter_.name()));
}

unsigned QueueCore::next_cq_capacity(std::size_t cqs, unsigned needed) const noexcept {
    // Devices add one, and round up to a power of two.
    const std::size_t wanted = (first_cq_size << 2 * std::min<std::size_t>(cqs, 4)) - 1;
    return static_cast<unsigned>(
        std::clamp<std::size_t>(wanted, needed, adapter_.limits().max_cqe));
}

Error QueueCore::cq_error(unsigned capacity, int os_error) const {
    Error error = pinning_error("a completion queue", capacity * cq_entry_bytes, os_error);
    if (error.code == Errc::memory_lock_limit) return error;
    return {Errc::exhausted,
            fmt::format("{} cannot make a completion queue for another connection: {}",
                        adapter_.name(), std::generic_category().message(os_error))};
}

Error QueueCore::qp_error(unsigned depth, int os_error) const {
    Error error = pinning_error("a queue pair", qp_size(depth).sends * send_entry_bytes, os_error);
    if (error.code == Errc::memory_lock_limit) return error;
    // Devices refuse sizes within their stated limits, and with either of these.
    return {os_error == ENOMEM || os_error == EINVAL ? Errc::too_large : Errc::device_failure,
            fmt::format("{} cannot make a queue pair of depth {}: {}", adapter_.name(), depth,
                        std::generic_category().message(os_error))};
}

void QueueCore::attend(Report& report) noexcept {
    if (!pools_.answers().empty()) {
        pools_.answers().collect([this](const Chore& chore) {
            LaneCore* lane = chore.window != nullptr ? chore.window->lane : chore.lane;
            if (lane != nullptr) return lane->on_answer(chore);
            pools_.restocked(chore);
        });
        woken_ = true;
    }
    for_each_removable(attended_, [&](LaneCore& lane) {
        if (lane.attend(report)) forget(lane);
    });
    if (woken_ && report.room() != 0) {
        report.add(nullptr, Completion::Kind::woken);
        woken_ = false;
    }
    unsettled_ = woken_ || !attended_.empty();
}

ibv_cq* QueueCore::next_notified() noexcept {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_.get(), &cq, &context) != 0) return nullptr;
    ibv_ack_cq_events(cq, 1);
    return cq;
}

}  // namespace ulnet::driver::rdmacm
