#include <type_traits>

#include "traffic/flow.hpp"

namespace ulnet::traffic {
namespace {

/// As many of the smallest messages as one frame holds. One more would cost a second credit.
constexpr unsigned most_in_a_pass = 127;

void point_at(Put& put, const Slots& slots, std::uint64_t message) noexcept {
    put.offset = slots.layout().offset_of(message);
    put.payload = slots.payload(message);
}

void point_at(Get& get, const Slots& slots, std::uint64_t message) noexcept {
    get.offset = slots.layout().offset_of(message);
    get.sink = slots.payload(message);
    get.exact = true;
}

template <class Op>
std::vector<Op> prebuild(const Op& model, const Slots& slots, std::size_t count) {
    std::vector<Op> operations(count, model);
    for (std::size_t i = 0; i < count; ++i) point_at(operations[i], slots, i);
    return operations;
}

/// Keeps the pipe full from a prebuilt array, and spends two comparisons on each event.
template <class Op>
class Flood final : public Initiator {
public:
    Flood(const Workload& workload, const Address& address, Meter& meter, Slots slots)
        : Initiator{address, meter},
          slots_{std::move(slots)},
          depth_{workload.depth},
          period_{slots_.layout().period()} {
        Op model = addressed<Op>();
        if constexpr (std::is_same_v<Op, Put>) round_trip_ = model.ack = workload.ack;
        operations_ = prebuild(model, slots_, period_ + most_in_a_pass);
    }

    bool step() noexcept override {
        const std::size_t room = std::min<std::uint64_t>(
            std::min(depth_ - outstanding(), most_in_a_pass), limit_ - issued_);
        if (room == 0) return false;
        const unsigned taken = offer(std::span<const Op>{operations_}.subspan(next_, room));
        if (taken == 0) return false;
        issued_ += taken;
        if (period_ > 1) next_ = (next_ + taken) % period_;
        if (round_trip_ && measuring_ && sampled_ == 0) {
            sampled_ = issued_;
            sampled_at_ = shard().now();
        }
        return true;
    }

    std::size_t take(std::span<const Event> events) noexcept override {
        const std::uint64_t mine = tag();
        const std::size_t good =
            std::find_if(events.begin(), events.end(),
                         [mine](const Event& event) { return event.user != mine || !event.ok(); }) -
            events.begin();
        if (good == 0) {
            account(events.front());
            return 1;
        }
        retire(good);
        completed_ += good;
        if (sampled_ != 0 && completed_ >= sampled_) {
            meter_.latency.record(shard().now() - sampled_at_);
            sampled_ = 0;
        }
        return good;
    }

private:
    Slots slots_;
    unsigned depth_;
    std::size_t period_, next_ = 0;
    std::vector<Op> operations_;
    /// One message at a time is timed, by the clock readings that the passes make anyway.
    bool round_trip_ = true;
    std::uint64_t sampled_ = 0;
    Tick sampled_at_{0};
};

/// One ping at a time. The next leaves before the clock is read for the last.
class Rally final : public Initiator {
public:
    Rally(const Address& address, Meter& meter, Slots pings, Slots pongs)
        : Initiator{address, meter},
          pings_{std::move(pings)},
          pongs_{std::move(pongs)},
          puts_{prebuild(addressed<Put>(), pings_, pings_.layout().period())} {}

    void open(Lane& lane) noexcept override {
        Initiator::open(lane);
        listen(pongs_.all());
    }

    bool step() noexcept override {
        if (issued_ != completed_ || !serve()) return false;
        served_at_ = shard().read_clock();
        return true;
    }

    std::size_t take(std::span<const Event> events) noexcept override {
        if (!account(events.front()) || events.front().type != EventType::put) return 1;
        serve();
        const Tick now = shard().read_clock();
        if (measuring_) meter_.latency.record((now - served_at_) / 2);
        served_at_ = now;
        ++completed_;
        return 1;
    }

private:
    bool serve() noexcept {
        if (issued_ == limit_ || !offer(puts_[next_])) return false;
        shard().flush();
        ++issued_;
        if (++next_ == puts_.size()) next_ = 0;
        return true;
    }

    Slots pings_, pongs_;
    std::vector<Put> puts_;
    std::size_t next_ = 0;
    Tick served_at_{0};
};

/// Follows each message by itself, which verifying, pacing and overlapping pings need.
class Tracker final : public Initiator {
public:
    Tracker(const Workload& workload, const Address& address, Meter& meter, Slots slots,
            std::optional<Slots> pongs)
        : Initiator{address, meter},
          operation_{operation_of(workload)},
          verify_{workload.verify},
          ack_{operation_ == Operation::put && (workload.ack || workload.rate != 0)},
          depth_{workload.depth},
          rate_{workload.rate},
          slots_{std::move(slots)},
          pongs_{std::move(pongs)},
          flights_(std::max(depth_, slots_.layout().slots())) {}

    void open(Lane& lane) noexcept override {
        Initiator::open(lane);
        listen(pongs_ ? pongs_->all() : std::span<std::byte>{});
    }

    void launch(std::uint64_t count, bool measure) noexcept override {
        Initiator::launch(count, measure);
        launched_at_ = shard().read_clock();
        first_ = issued_;
    }

    bool step() noexcept override {
        const std::uint64_t before = issued_;
        for (std::size_t bytes = 0; bytes < max_payload && issued_ - before < most_in_a_pass;) {
            if (!may_issue() || !issue()) break;
            bytes += slots_.layout().size_of(issued_++);
        }
        if (issued_ == before) return false;
        shard().flush();
        return true;
    }

    std::size_t take(std::span<const Event> events) noexcept override {
        const Event& event = events.front();
        if (!account(event)) return 1;
        if (event.type != EventType::put) {
            on_end(event, flights_[detail(event)]);
        } else if (pongs_) {
            on_pong(event, flights_[event.header_data % flights_.size()]);
        } else {
            checked_ = std::max(checked_, event.header_data);
        }
        return 1;
    }

private:
    struct Flight {
        std::uint64_t message = 0;
        Tick since{0};
        bool sending = false, awaits_pong = false;
    };

    Tick due() const noexcept { return launched_at_ + paced_time(issued_ - first_, rate_); }

    bool may_issue() noexcept {
        if (issued_ == limit_ || issued_ - completed_ >= depth_) return false;
        const Flight& flight = flights_[issued_ % flights_.size()];
        if (flight.sending || flight.awaits_pong) return false;
        // The responder must have done with the slot. A pong says so by itself.
        if (verify_ && !pongs_ && issued_ >= checked_ + flights_.size()) return false;
        if (rate_ == 0 || shard().now() >= due()) return true;
        // A sleep that ended late would count as latency.
        shard().wake_at(due() - std::chrono::milliseconds{1});
        return false;
    }

    bool issue() noexcept {
        const std::size_t index = issued_ % flights_.size();
        if (verify_) prepare();
        const Tick since = rate_ != 0 ? due() : shard().read_clock();
        if (!(operation_ == Operation::get ? send(addressed<Get>(), index)
                                           : send(addressed<Put>(), index))) {
            return false;
        }
        flights_[index] = {issued_, since, true, pongs_.has_value()};
        return true;
    }

    void prepare() noexcept {
        if (operation_ == Operation::get) return write_guards(slots_.payload(issued_));
        fill(slots_.payload(issued_), issued_);
        if (pongs_) write_guards(pongs_->payload(issued_));
    }

    template <class Op>
    bool send(Op op, std::size_t index) noexcept {
        point_at(op, slots_, issued_);
        op.user = tag(index);
        if constexpr (std::is_same_v<Op, Put>) {
            op.ack = ack_;
            op.header_data = issued_;
        }
        return offer(op);
    }

    void on_end(const Event& event, Flight& flight) noexcept {
        flight.sending = false;
        if (pongs_) return;
        if (event.type != EventType::sent && measuring_) {
            meter_.latency.record(shard().read_clock() - flight.since);
        }
        if (event.type == EventType::replied && verify_) {
            inspect(event, slots_.payload(flight.message), flight.message);
        }
        ++completed_;
    }

    void on_pong(const Event& event, Flight& flight) noexcept {
        if (!std::exchange(flight.awaits_pong, false) || flight.message != event.header_data) {
            return fault(Errc::malformed, "message {} was answered twice", event.header_data);
        }
        if (measuring_) meter_.latency.record((shard().read_clock() - flight.since) / 2);
        if (verify_) inspect(event, pongs_->payload(flight.message), flight.message);
        ++completed_;
    }

    Operation operation_;
    bool verify_, ack_;
    unsigned depth_;
    double rate_;
    Slots slots_;
    std::optional<Slots> pongs_;
    std::vector<Flight> flights_;
    std::uint64_t checked_ = 0;  ///< The responder has done with every message before this.
    std::uint64_t first_ = 0;
    Tick launched_at_{0};
};

}  // namespace

Result<std::unique_ptr<Initiator>> make_initiator(Node& node, const Workload& workload,
                                                  const Address& address, Meter& meter) {
    auto slots = Slots::make(node, workload);
    if (!slots) return fail(slots.error());
    const Operation operation = operation_of(workload);
    const bool plain = !workload.verify && workload.rate == 0;
    std::optional<Slots> pongs;
    if (operation == Operation::pingpong) {
        auto made = Slots::make(node, workload);
        if (!made) return fail(made.error());
        if (plain && workload.depth == 1) {
            return std::make_unique<Rally>(address, meter, std::move(*slots), std::move(*made));
        }
        pongs.emplace(std::move(*made));
    } else if (plain && operation == Operation::put) {
        return std::make_unique<Flood<Put>>(workload, address, meter, std::move(*slots));
    } else if (plain) {
        return std::make_unique<Flood<Get>>(workload, address, meter, std::move(*slots));
    }
    return std::make_unique<Tracker>(workload, address, meter, std::move(*slots), std::move(pongs));
}

}  // namespace ulnet::traffic
