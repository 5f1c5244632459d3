#include "traffic/ping_mode.hpp"

#include <cstring>

namespace ulnet::traffic {
namespace {

class PingEngine final : public RoundTripEngine, private Listener {
public:
    PingEngine(Nid target, const Workload& workload)
        : RoundTripEngine{workload},
          target_{target},
          timeout_ms_{static_cast<std::uint32_t>(workload.timeout / std::chrono::milliseconds{1})},
          slots_(workload.depth) {
        for (std::size_t slot = 0; slot < slots_.size(); ++slot) free_slots_.push_back(slot);
    }

private:
    struct Slot {
        /// As much as a kernel's discovery asks for. A longer answer is cut.
        std::array<std::byte, 272> answer;
        Tick sent;
    };

    bool launch() noexcept override {
        Slot& slot = slots_[free_slots_.back()];
        slot.sent = lane().shard->read_clock();
        const Errc refusal = lane().queue.get({.target = target_,
                                               .portal = ping_portal,
                                               .timeout_ms = timeout_ms_,
                                               .match_bits = ping_match_bits,
                                               .sink = slot.answer,
                                               .user = tag(free_slots_.back())});
        if (refusal == Errc::ok) {
            free_slots_.pop_back();
        } else if (refusal != Errc::exhausted) {
            refused(refusal, describe(refusal));
        }
        return refusal == Errc::ok;
    }

    void cancel() noexcept override { lane().queue.cancel(); }

    std::size_t take(std::span<const Event> events) noexcept override {
        const Event& event = events.front();
        const Slot& slot = slots_[detail(event)];
        free_slots_.push_back(detail(event));
        if (!event.ok()) {
            failed(event.status, describe(event.status));
        } else if (!is_ping_answer(std::span{slot.answer}.first(event.length))) {
            failed(Errc::malformed, "its answer is not an LNet ping's");
        } else {
            succeeded(event.length, lane().shard->read_clock() - slot.sent);
        }
        return 1;
    }

    /// Its magic is "ping" in either byte order. Reading the rest would allocate.
    static bool is_ping_answer(std::span<const std::byte> bytes) noexcept {
        return bytes.size() >= 4 && (std::memcmp(bytes.data(), "ping", 4) == 0 ||
                                     std::memcmp(bytes.data(), "gnip", 4) == 0);
    }

    Nid target_;
    std::uint32_t timeout_ms_;
    std::vector<Slot> slots_;
    std::vector<std::uint16_t> free_slots_;
};

}  // namespace

Result<std::unique_ptr<Run>> start_ping(Node& node, const Workload& workload) {
    return run_engines(node, workload.targets, [&](Nid target) -> Result<std::unique_ptr<Engine>> {
        return std::make_unique<PingEngine>(target, workload);
    });
}

}  // namespace ulnet::traffic
