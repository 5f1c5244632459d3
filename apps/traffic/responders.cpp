#include <numeric>

#include "traffic/flow.hpp"

namespace ulnet::traffic {
namespace {

Access access_for(const Workload& workload) {
    return operation_of(workload) == Operation::get ? Access::get : Access::put;
}

/// Only counts.
class Tally final : public Responder {
public:
    Tally(const Workload& workload, const Address& address, Meter& meter, Slots slots)
        : Responder{address, meter}, access_{access_for(workload)}, slots_{std::move(slots)} {}

    void open(Lane& lane) noexcept override {
        Responder::open(lane);
        listen(slots_.all(), access_);
    }

    bool step() noexcept override { return false; }

    std::size_t take(std::span<const Event> events) noexcept override {
        const std::uint64_t mine = tag();
        std::uint64_t bytes = 0;
        const Event* event = events.data();
        const Event* const end = event + events.size();
        for (; event != end && event->user == mine && event->ok() && !event->last; ++event) {
            bytes += event->length;
        }
        const std::size_t good = event - events.data();
        if (good == 0) {
            account(events.front());
            return 1;
        }
        arrived_ += good;
        bytes_ += bytes;
        return good;
    }

private:
    Access access_;
    Slots slots_;
};

/// Knows which message each slot is to have next, and keeps the slot ready for it.
class Auditor : public Responder {
public:
    Auditor(const Workload& workload, const Address& address, Meter& meter, Slots slots)
        : Responder{address, meter},
          verify_{workload.verify},
          access_{access_for(workload)},
          slots_{std::move(slots)},
          expected_(verify_ ? slots_.layout().slots() : 0) {
        std::iota(expected_.begin(), expected_.end(), 0);
        for (const std::uint64_t message : expected_) prepare(message);
    }

    void open(Lane& lane) noexcept override {
        Responder::open(lane);
        listen(slots_.all(), access_);
    }

protected:
    void audit(const Event& event) noexcept {
        ++arrived_;
        bytes_ += event.length;
        if (!verify_) return;
        const Layout& layout = slots_.layout();
        std::uint64_t& message = expected_[layout.slot_at(event.offset) % expected_.size()];
        if (event.offset != layout.offset_of(message)) {
            return fault(Errc::malformed, "message {} is at offset {} instead of {}", message,
                         event.offset, layout.offset_of(message));
        }
        if (event.type == EventType::put) {
            if (event.header_data != message) {
                return fault(Errc::malformed, "message {} arrived {}", event.header_data,
                             event.header_data < message ? "twice" : "in another's place");
            }
            inspect(event, slots_.payload(message), message);
        }
        message += expected_.size();
        prepare(message);
    }

    bool audited(std::uint64_t message) const noexcept {
        return expected_[slots_.layout().slot_of(message)] > message;
    }

    const bool verify_;

private:
    void prepare(std::uint64_t message) noexcept {
        if (access_ == Access::get) return fill(slots_.payload(message), message);
        write_guards(slots_.payload(message));
    }

    Access access_;
    Slots slots_;
    std::vector<std::uint64_t> expected_;
};

/// Verifies, and tells the initiator how far it has got, so that no slot is reused too soon.
class Verifier final : public Auditor {
public:
    using Auditor::Auditor;

    bool step() noexcept override {
        constexpr unsigned most_notices_under_way = 4;
        if (!owes() || outstanding() >= most_notices_under_way) return false;
        Put notice = addressed<Put>();
        notice.header_data = checked_;
        if (!offer(notice)) return false;
        told_ = checked_;
        return true;
    }

    std::size_t take(std::span<const Event> events) noexcept override {
        if (!account(events.front()) || events.front().type == EventType::sent) return 1;
        audit(events.front());
        while (audited(checked_)) ++checked_;
        return 1;
    }

private:
    bool owes() const noexcept override { return told_ != checked_; }

    std::uint64_t checked_ = 0, told_ = 0;
};

/// Answers each ping with a pong of the same size, in the same pass if it can.
class Echo final : public Auditor {
public:
    Echo(const Workload& workload, const Address& address, Meter& meter, Slots pings, Slots pongs)
        : Auditor{workload, address, meter, std::move(pings)},
          pongs_{std::move(pongs)},
          sending_(pongs_.layout().slots()),
          model_{addressed<Put>()} {
        owed_.reserve(workload.depth);
    }

    bool step() noexcept override {
        return owes() && std::erase_if(owed_, [this](const Put& pong) { return send(pong); }) > 0;
    }

    std::size_t take(std::span<const Event> events) noexcept override {
        const Event& event = events.front();
        if (!account(event)) return 1;
        if (event.type == EventType::sent) {
            sending_[detail(event)] = 0;
            return 1;
        }
        audit(event);
        Put pong = model_;
        pong.header_data = event.header_data;
        pong.offset = event.offset;
        pong.payload = pongs_.all().subspan(event.offset, event.length);
        if (send(pong)) return 1;
        if (owed_.size() < owed_.capacity()) {
            owed_.push_back(pong);
        } else {
            fault(Errc::malformed, "more pings arrived than the depth allows");
        }
        return 1;
    }

private:
    bool owes() const noexcept override { return !owed_.empty(); }

    bool send(const Put& pong) noexcept {
        if (!(verify_ ? offer_filled(pong) : offer(pong))) return false;
        shard().flush();
        return true;
    }

    bool offer_filled(Put pong) noexcept {
        const std::uint32_t slot = pongs_.layout().slot_of(pong.header_data);
        if (sending_[slot] != 0) return false;
        fill(pongs_.payload(pong.header_data), pong.header_data);
        pong.user = tag(slot);
        sending_[slot] = offer(pong) ? 1 : 0;
        return sending_[slot] != 0;
    }

    Slots pongs_;
    std::vector<std::uint8_t> sending_;  ///< For each slot: it may not be filled again yet.
    Put model_;
    std::vector<Put> owed_;
};

}  // namespace

Result<std::unique_ptr<Responder>> make_responder(Node& node, const Workload& workload,
                                                  const Address& address, Meter& meter) {
    auto slots = Slots::make(node, workload);
    if (!slots) return fail(slots.error());
    if (operation_of(workload) == Operation::pingpong) {
        auto pongs = Slots::make(node, workload);
        if (!pongs) return fail(pongs.error());
        return std::make_unique<Echo>(workload, address, meter, std::move(*slots),
                                      std::move(*pongs));
    }
    if (workload.verify) {
        return std::make_unique<Verifier>(workload, address, meter, std::move(*slots));
    }
    return std::make_unique<Tally>(workload, address, meter, std::move(*slots));
}

}  // namespace ulnet::traffic
