#include <algorithm>
#include <atomic>
#include <vector>

#include <ulnet/selftest.hpp>

#include "selftest/load.hpp"
#include "selftest/residents.hpp"
#include "selftest/responder.hpp"
#include "selftest/session.hpp"
#include "selftest/workload.hpp"

namespace ulnet::selftest {

namespace {

class Worker;

/// What the shards share. One that finds the session in use carries on, and tries in its next
/// pass. Test traffic only reads the two published values.
struct Common {
    Node& node;
    const Residents<Worker>& workers;
    Buffer pattern;
    Session session;
    std::atomic<bool> in_use{false};
    alignas(64) std::atomic<std::uint64_t> revision{0};
    std::atomic<Tick> deadline{Tick::max()};
};

struct BatchUnit : Unit, Hook<BatchUnit> {
    Session::TestId test;
    std::int32_t rpcs_left = 0;  ///< Negative: no limit.
    bool stop_on_error = false;
    bool stopping = false;
    bool over = false;
    std::uint32_t unreported_errors = 0;
};

/// A test node's work on one shard: it answers that shard's peers, and is the client of them.
class Worker final : public Service {
public:
    Worker(Common& common, Buffer sink_memory, const TestNodeOptions& options)
        : common_{common},
          sink_memory_{std::move(sink_memory)},
          sinks_{sink_memory_.bytes(), max_payload},
          responder_{sinks_, common.pattern.bytes(), options.rpc_timeout},
          load_{sinks_, common.pattern.bytes(), options.rpc_timeout},
          units_(options.client_rpcs) {
        free_units_.reserve(units_.size());
        for (BatchUnit& unit : units_) free_units_.push_back(&unit);
    }

    Errc open(Shard& shard) noexcept {
        const Errc status = load_.requester().open(shard);
        return status == Errc::ok ? responder_.open(shard) : status;
    }

    bool poll(Shard& shard) noexcept override {
        bool worked = responder_.collect();
        worked |= load_.requester().collect();
        while (Unit* unit = load_.take_finished()) on_finished(static_cast<BatchUnit&>(*unit));
        if (needs_session(shard.now())) {
            worked = true;
            if (!common_.in_use.exchange(true, std::memory_order_acquire)) {
                use_session(shard);
                common_.in_use.store(false, std::memory_order_release);
            }
        }
        worked |= responder_.submit();
        worked |= load_.submit();
        return worked;
    }

    void cancel() noexcept {
        cancelled_ = true;
        responder_.cancel();
        for (BatchUnit& unit : busy_units_) obey(unit, Session::Order::abort);
        load_.requester().cancel();
    }

    bool idle() const noexcept { return responder_.idle() && busy_units_.empty(); }

    void close() noexcept {
        responder_.close();
        load_.requester().close();
    }

private:
    void on_finished(BatchUnit& unit) noexcept {
        const bool failed = unit.status != Errc::ok;
        if (unit.corrupt || (failed && !unit.stopping)) {
            ++unit.unreported_errors;
            has_news_ = true;
        }
        if (unit.rpcs_left > 0) --unit.rpcs_left;
        unit.over = unit.stopping || unit.rpcs_left == 0 || (failed && unit.stop_on_error);
        if (unit.over) {
            has_news_ = true;
        } else {
            load_.launch(unit);
        }
    }

    bool needs_session(Tick now) const noexcept {
        return has_news_ || responder_.has_framework_request() ||
               common_.revision.load(std::memory_order_relaxed) != revision_ ||
               common_.deadline.load(std::memory_order_relaxed) <= now;
    }

    void use_session(Shard& shard) noexcept {
        Session& session = common_.session;
        session.expire(shard.now());
        for_each_removable(busy_units_, [&](BatchUnit& unit) { report(unit); });
        while (Served* served = responder_.take_framework_request()) answer(*served, shard.now());
        for (BatchUnit& unit : busy_units_) obey(unit, session.order(unit.test));
        has_news_ = false;
        if (session.has_unstarted_streams() && !cancelled_) start_streams(shard);
        revision_ = session.revision();
        common_.revision.store(revision_, std::memory_order_relaxed);
        common_.deadline.store(session.deadline(), std::memory_order_relaxed);
    }

    void report(BatchUnit& unit) noexcept {
        common_.session.count_errors(unit.test, std::exchange(unit.unreported_errors, 0));
        if (!unit.over) return;
        common_.session.unit_ended(unit.test);
        leave<BatchUnit>(unit);
        free_units_.push_back(&unit);
    }

    void answer(Served& served, Tick now) noexcept {
        using Action = Session::Verdict::Action;
        const auto verdict = common_.session.handle(served.procedure, served.request, served.sink,
                                                    now, served.reply);
        if (verdict.action == Action::drop) return responder_.drop(served);
        if (verdict.action == Action::fetch) return responder_.fetch(served, verdict.fetch_bytes);
        if (served.procedure == Procedure::stat && served.reply.get(field::answer) == Answer::ok) {
            served.reply.set_statistics(with_node_counters(served.reply.statistics()));
        }
        responder_.send_reply(served);
    }

    Statistics with_node_counters(Statistics all) const noexcept {
        for (const Worker& worker : common_.workers) {
            const Requester& requester = worker.load_.requester();
            worker.responder_.add_to(all);
            all.rpcs_sent += requester.sent().read();
            all.rpcs_expired += requester.expired().read();
            all.rpc_errors += requester.errors().read();
        }
        const Counters lnet = common_.node.counters();
        all.errors = lnet.errors;
        all.send_count = lnet.send_count;
        all.recv_count = lnet.recv_count;
        all.drop_count = lnet.drop_count;
        all.send_length = lnet.send_length;
        all.recv_length = lnet.recv_length;
        all.drop_length = lnet.drop_length;
        return all;
    }

    void obey(BatchUnit& unit, Session::Order order) noexcept {
        if (order != Session::Order::go) unit.stopping = true;
        if (order == Session::Order::abort) load_.abort(unit);
    }

    /// Takes the streams to this shard's peers. Replies would arrive on no other.
    void start_streams(Shard& shard) noexcept {
        common_.session.offer_streams(
            [&](Nid server, Session::TestId test, const Session::Traffic& traffic) {
                if (shard.locate(server) != shard.index()) return false;
                if (free_units_.size() < traffic.concurrency) return false;
                for (unsigned count = 0; count < traffic.concurrency; ++count) {
                    start_unit(server, test, traffic);
                }
                return true;
            });
        // A server's place can be unknown, or change, until some shard has started its stream.
        has_news_ = common_.session.has_unstarted_streams();
    }

    void start_unit(Nid server, Session::TestId test, const Session::Traffic& traffic) noexcept {
        BatchUnit& unit = *free_units_.back();
        free_units_.pop_back();
        unit.target = server;
        unit.workload = traffic.workload;
        unit.features = traffic.features;
        unit.test = test;
        unit.rpcs_left = traffic.loop;
        unit.stop_on_error = traffic.stop_on_error;
        unit.stopping = unit.over = false;
        busy_units_.push_back(unit);
        load_.launch(unit);
    }

    Common& common_;
    Buffer sink_memory_;
    Sinks sinks_;
    Responder responder_;
    Load load_;
    List<BatchUnit, BatchUnit> busy_units_;
    std::vector<BatchUnit> units_;
    std::vector<BatchUnit*> free_units_;
    std::uint64_t revision_ = 0;
    bool has_news_ = false;
    bool cancelled_ = false;
};

}  // namespace

struct TestNode::Parts {
    Parts(Node& node, Buffer pattern, const TestNodeOptions& options)
        : common{node, workers, std::move(pattern),
                 Session{options.session_timeout, options.client_rpcs}},
          workers{node} {}

    Common common;
    Residents<Worker> workers;
};

Result<TestNode> TestNode::start(Node& node, const TestNodeOptions& options) {
    if (auto valid = validate_timeout(options.rpc_timeout); !valid) return fail(valid.error());
    if (options.session_timeout.count() != 0) {
        if (auto valid = validate_timeout(options.session_timeout); !valid) {
            return fail(valid.error());
        }
    }
    auto pattern = allocate_pattern(node, max_payload);
    if (!pattern) return fail(pattern.error());
    auto parts = std::make_unique<Parts>(node, std::move(*pattern), options);
    for (unsigned shard = 0; shard < node.shard_count(); ++shard) {
        auto sinks = node.allocate(std::max(options.sink_bytes / node.shard_count(), max_payload));
        if (!sinks) return fail(sinks.error());
        parts->workers.emplace(parts->common, std::move(*sinks), options);
    }
    if (auto started = parts->workers.start(); !started) return fail(started.error());
    return TestNode{std::move(parts)};
}

TestNode::TestNode(std::unique_ptr<Parts> parts) noexcept : parts_{std::move(parts)} {}
TestNode::TestNode(TestNode&&) noexcept = default;
TestNode& TestNode::operator=(TestNode&&) noexcept = default;
TestNode::~TestNode() = default;

}  // namespace ulnet::selftest
