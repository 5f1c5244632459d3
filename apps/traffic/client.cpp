#include "traffic/client.hpp"

#include <random>

#include "traffic/flow.hpp"

namespace ulnet::traffic {
namespace {

using namespace std::chrono_literals;

/// The client's end of a session: it leads the server through a warm-up and a measurement.
class Client final : public Engine, private Channel {
public:
    Client(const Workload& workload, Nid target, std::uint64_t token)
        : Channel{{target, token, Topic::reports, Topic::commands, workload.timeout}, meter},
          count_{workload.count},
          duration_{workload.duration},
          warmup_{workload.warmup},
          timeout_{workload.timeout},
          rate_{workload.rate},
          patience_{timeout_ + (workload.rate != 0 ? Tick{1s} : Tick{0})},
          layout_{workload},
          request_{make_request(workload, token)} {}

    void adopt(Flows flows) noexcept { flows_ = std::move(flows); }

    void begin(Lane& lane) noexcept override {
        open(lane);
        flows_.open(lane);
        listen(std::as_writable_bytes(std::span{&report_, 1}));
        Put request = addressed<Put>();
        request.portal = request_portal;
        request.payload = std::as_bytes(std::span{&request_, 1});
        unsent_ = request;
        progressed_at_ = renewed_at_ = shard().now();
    }

    bool step() noexcept override {
        if (closed()) return false;
        if (const Tick now = shard().now(); now >= next_review_) review(now);
        if (meter.failed()) return end();
        if (unsent_ && offer(*unsent_)) unsent_.reset();
        const bool busy = flows_.step();
        return advance() || busy;
    }

    void stop() noexcept override {
        stopping_ = true;
        if (stage_ == Stage::opening) {
            end();
        } else if (stage_ == Stage::sending) {
            halt();
        }
    }

    bool done() const noexcept override { return closed() && idle() && flows_.idle(); }

private:
    enum class Stage : std::uint8_t {
        opening,     ///< Awaits the answer to the request.
        starting,    ///< Awaits the answer to `start`.
        sending,     ///< Until the initiator has drained.
        tallying,    ///< Awaits the answer to `finish` or `halt`.
        collecting,  ///< Awaits the rest of what the server says it sent.
        parting,     ///< No renewal may be under way when the session closes.
        closing,
    };

    struct Totals {
        std::uint64_t messages = 0, bytes = 0;
    };

    std::size_t take(std::span<const Event> events) noexcept override {
        if (account(events.front()) && events.front().type == EventType::put) on_report();
        return 1;
    }

    void on_report() noexcept {
        progressed_at_ = shard().now();
        meter.set_remote_shard(report_.shard);
        if (report_.failed != 0) return relay_failure();
        if (stage_ == Stage::opening) {
            begin_phase(warmup_ == Tick{0});
        } else if (stage_ == Stage::starting) {
            launch();
        } else if (stage_ == Stage::tallying) {
            stage_ = Stage::collecting;
        }
    }

    void relay_failure() noexcept {
        auto cause = report_.cause;
        cause.back() = 0;
        std::replace_if(
            cause.begin(), cause.end(), [](char c) { return c != 0 && (c < ' ' || c > '~'); }, '?');
        meter.errors.add(report_.errors);
        meter.fail(Errc::remote_error, "the server says: {}", cause.data());
    }

    void begin_phase(bool measure) noexcept {
        measuring_ = measure;
        halted_ = false;
        base_ = totals();
        sent_before_ = flows_.completed();
        began_at_ = shard().read_clock();
        if (!flows_.responder) return launch();
        unsent_ = command({Command::Verb::start, count_});
        stage_ = Stage::starting;
    }

    void launch() noexcept {
        const Tick length = measuring_ ? duration_ : warmup_;
        ends_at_ = length == Tick{0} ? Tick::max() : shard().now() + length;
        next_review_ = std::min(next_review_, ends_at_);
        flows_.initiator->launch(count_, measuring_);
        stage_ = Stage::sending;
        if (stopping_) halt();
    }

    void halt() noexcept {
        flows_.initiator->halt();
        halted_ = true;
        ends_at_ = Tick::max();
    }

    bool advance() noexcept {
        if (stage_ == Stage::sending && flows_.initiator->drained()) {
            const bool cut_short = halted_ || !measuring_;
            unsent_ = command(
                {cut_short ? Command::Verb::halt : Command::Verb::finish, flows_.completed()});
            ends_at_ = Tick::max();
            stage_ = Stage::tallying;
        } else if (stage_ == Stage::collecting &&
                   (!flows_.responder || flows_.responder->settled(report_.sent))) {
            end_phase();
        } else if (stage_ == Stage::parting && outstanding() == 0) {
            unsent_ = command({Command::Verb::close});
            unsent_->ack = true;
            stage_ = Stage::closing;
        } else if (stage_ == Stage::closing && !unsent_ && outstanding() == 0) {
            end();
        } else {
            return false;
        }
        return true;
    }

    void end_phase() noexcept {
        reconcile(flows_.completed(), {report_.arrived, report_.bytes}, "the server");
        reconcile(report_.sent, {flows_.arrived(), flows_.arrived_bytes()}, "this node");
        if (measuring_) {
            publish({report_.arrived + flows_.arrived(), report_.bytes + flows_.arrived_bytes()},
                    shard().read_clock());
        } else if (!stopping_) {
            return begin_phase(true);
        }
        measuring_ = false;
        stage_ = Stage::parting;
    }

    void reconcile(std::uint64_t sent, Totals seen, const char* receiver) noexcept {
        if (seen.messages == sent && seen.bytes == layout_.bytes_before(sent)) return;
        fault(Errc::malformed, "{} messages of {} bytes in all were sent, but {} saw {} of {}",
              sent, layout_.bytes_before(sent), receiver, seen.messages, seen.bytes);
    }

    /// All that need not be done in every pass.
    void review(Tick now) noexcept {
        if (now >= ends_at_) halt();
        next_review_ = std::min(now + 10ms, ends_at_);
        if (ends_at_ != Tick::max()) shard().wake_at(ends_at_);
        const Totals current = totals();
        if (measuring_) publish(current, now);
        if (std::exchange(last_progress_, current.messages) != current.messages) {
            progressed_at_ = now;
        } else if (now - progressed_at_ > patience_) {
            return give_up();
        }
        const bool in_session = stage_ > Stage::opening && stage_ < Stage::parting;
        if (in_session && now - renewed_at_ >= std::min<Tick>(timeout_ / 4, 1s)) {
            // Its ACK shows that the server still has the session, which plain PUTs cannot.
            Put renewal = command({Command::Verb::renew});
            renewal.ack = true;
            if (offer(renewal)) renewed_at_ = now;
        }
    }

    void give_up() noexcept {
        const double seconds = std::chrono::duration<double>{timeout_}.count();
        if (stage_ == Stage::opening) {
            fault(Errc::timed_out,
                  "no answer in {:g} s; check the NID, and that 'ulnet-perf serve' runs there",
                  seconds);
        } else {
            fault(Errc::timed_out,
                  "no progress in {:g} s; the server has stopped, or messages were lost", seconds);
        }
    }

    Totals totals() const noexcept {
        return {flows_.completed() + flows_.arrived(),
                layout_.bytes_before(flows_.completed()) + flows_.arrived_bytes()};
    }

    void publish(Totals current, Tick now) noexcept {
        meter.messages.set(current.messages - base_.messages);
        meter.bytes.set(current.bytes - base_.bytes);
        const Tick least = paced_time(flows_.completed() - sent_before_, rate_);
        meter.elapsed_ns.set(std::max(now - began_at_, least).count());
    }

    Put command(Command what) const noexcept {
        Put put = addressed<Put>();
        put.header_data = what.encode();
        return put;
    }

    bool end() noexcept {
        flows_.close();
        close();
        return true;
    }

    Flows flows_;
    Stage stage_ = Stage::opening;
    bool measuring_ = false, halted_ = false, stopping_ = false;
    Tick next_review_{0}, began_at_{0}, ends_at_ = Tick::max();
    Tick progressed_at_{0}, renewed_at_{0};
    std::optional<Put> unsent_;
    std::uint64_t last_progress_ = 0, sent_before_ = 0;
    Totals base_;

    const std::uint64_t count_;
    const Tick duration_, warmup_, timeout_;
    const double rate_;
    const Tick patience_;  ///< The timeout, and the longest pause that pacing makes.
    const Layout layout_;
    const Request request_;
    Report report_{};
};

}  // namespace

Result<> check_client(const Workload& workload) {
    if (workload.ack && operation_of(workload) != Operation::put) {
        return fail(Errc::invalid_argument, "only put can ask for ACKs");
    }
    if (Layout{workload}.bytes() > Layout::max_bytes) {
        return fail(Errc::invalid_argument,
                    "verifying needs depth times size bytes, which is over 1 GiB: lower the depth");
    }
    return {};
}

Result<std::unique_ptr<Run>> start_client(Node& node, const Workload& workload) {
    std::random_device entropy;
    return run_engines(node, workload.targets, [&](Nid target) -> Result<std::unique_ptr<Engine>> {
        const std::uint64_t token = std::uniform_int_distribution<std::uint64_t>{}(entropy);
        auto client = std::make_unique<Client>(workload, target, token);
        auto flows = Flows::make(node, workload, Flows::Side::client, target, token, client->meter);
        if (!flows) return fail(flows.error());
        client->adopt(std::move(*flows));
        return client;
    });
}

}  // namespace ulnet::traffic
