#include "selftest/session.hpp"

#include <algorithm>
#include <optional>

#include "selftest/workload.hpp"

namespace ulnet::selftest {

namespace {

std::optional<Workload> requested_workload(const Message& request) noexcept {
    if (request.get(field::test::procedure) == Procedure::ping) return Workload{};
    if ((request.get(field::features) & feature_bulk_length) == 0) {
        return bulk_workload(request.get(field::test::paged_operation),
                             std::uint64_t{request.get(field::test::pages)} * page_bytes,
                             request.get(field::test::paged_check));
    }
    // The offset only places a kernel's buffer within its page, so a valid one changes nothing.
    if (request.get(field::test::offset) % sizeof(std::uint64_t) != 0) return std::nullopt;
    return bulk_workload(request.get(field::test::operation), request.get(field::test::length),
                         request.get(field::test::check));
}

}  // namespace

Session::Session(std::chrono::seconds timeout, unsigned capacity)
    : timeout_{timeout}, capacity_{capacity} {
    streams_.reserve(capacity);
}

Session::Verdict Session::handle(Procedure procedure, const Message& request,
                                 std::span<const std::byte> bulk, Tick now,
                                 Message& reply) noexcept {
    expire(now);
    reply.make_reply(procedure, known_features);
    const std::uint32_t features = request.get(field::features);
    const bool agreed = procedure == Procedure::make_session || procedure == Procedure::debug
                            ? (features & ~known_features) == 0
                            : !id_.valid() || features == features_;
    Verdict verdict;
    const auto answer = [&] {
        switch (procedure) {
            case Procedure::make_session:
                return make(request, now, reply);
            case Procedure::remove_session:
                return remove(request.get(field::session));
            case Procedure::debug:
                return describe(reply);
            case Procedure::stat:
                return report(request.get(field::session), now, reply);
            case Procedure::batch:
                return control(request, reply, verdict);
            case Procedure::test:
                return add_test(request, bulk, verdict);
            default:
                return Answer::invalid;
        }
    };
    reply.set(field::answer, agreed ? answer() : Answer::protocol);
    reply.set(field::current_session, id_);
    if (agreed) reply.set(field::features, features_);
    if (id_.valid() && timeout_.count() != 0) deadline_ = now + timeout_;
    return verdict;
}

void Session::expire(Tick now) noexcept {
    if (now >= deadline_) end();
}

Session::Order Session::order(TestId test) const noexcept {
    return test.epoch == epoch_ ? tests_[test.index].order : Order::abort;
}

void Session::count_errors(TestId test, std::uint32_t errors) noexcept {
    if (test.epoch != epoch_) return;
    const bool ping = tests_[test.index].traffic.workload.operation == Operation::ping;
    (ping ? ping_errors_ : brw_errors_) += errors;
}

void Session::unit_ended(TestId test) noexcept {
    if (test.epoch == epoch_) {
        --tests_[test.index].active_units;
    } else {
        --zombie_units_;
    }
}

Answer Session::make(const Message& request, Tick now, Message& reply) noexcept {
    const SessionId id = request.get(field::session);
    if (!id.valid()) return Answer::invalid;
    reply.set(field::session_timeout, timeout_.count());
    if (!holds(id)) {
        if (id_.valid() && request.get(field::make::force) == 0) {
            reply.set(field::make::holder, name_);
            return Answer::busy;
        }
        end();
        id_ = id;
        name_ = request.get(field::make::name);
        features_ = request.get(field::features);
        began_ = now;
    }
    ++references_;
    return Answer::ok;
}

Answer Session::remove(SessionId id) noexcept {
    if (!id.valid()) return Answer::invalid;
    if (!holds(id)) return id_.valid() ? Answer::busy : Answer::no_session;
    if (--references_ == 0) end();
    return Answer::ok;
}

Answer Session::describe(Message& reply) const noexcept {
    if (!id_.valid()) return Answer::no_session;
    reply.set(field::session_timeout, timeout_.count());
    reply.set(field::debug::name, name_);
    return Answer::ok;
}

Answer Session::report(SessionId id, Tick now, Message& reply) const noexcept {
    if (!id.valid()) return Answer::invalid;
    if (!holds(id)) return Answer::no_session;
    Statistics statistics{.zombie_sessions = zombie_units_ != 0 ? 1U : 0U,
                          .brw_errors = brw_errors_,
                          .ping_errors = ping_errors_};
    // The session may have been made on a shard whose pass began later than this one's.
    statistics.running_ms = std::max(now - began_, Tick{0}) / std::chrono::milliseconds{1};
    statistics.active_batches = std::count_if(batches_.begin(), batches_.end(),
                                              [this](BatchId b) { return running_tests(b) != 0; });
    reply.set_statistics(statistics);
    return Answer::ok;
}

Answer Session::control(const Message& request, Message& reply, Verdict& verdict) noexcept {
    const BatchId batch = request.get(field::batch::id);
    if (!holds(request.get(field::session))) return Answer::no_session;
    if (!knows(batch)) return Answer::no_entry;
    switch (request.get(field::batch::action)) {
        case BatchAction::run:
            run(batch);
            return Answer::ok;
        case BatchAction::stop:
            stop(batch, request.get(field::batch::abort) != 0 ? Order::abort : Order::stop);
            return Answer::ok;
        case BatchAction::query:
            return query(batch, request.get(field::batch::test_index), reply);
    }
    verdict.action = Verdict::Action::drop;
    return Answer::invalid;
}

Answer Session::query(BatchId batch, std::int32_t index, Message& reply) const noexcept {
    if (index < 0) return Answer::invalid;
    if (index == 0) {
        reply.set(field::batch::active, running_tests(batch));
        return Answer::ok;
    }
    for (const TestState& test : tests_) {
        if (test.batch != batch || --index != 0) continue;
        reply.set(field::batch::active, test.active_units);
        return Answer::ok;
    }
    return Answer::no_entry;
}

Answer Session::admit_test(const Message& request) noexcept {
    const SessionId id = request.get(field::test::session);
    const BatchId batch = request.get(field::test::batch);
    const Procedure procedure = request.get(field::test::procedure);
    const std::uint32_t concurrency = request.get(field::test::concurrency);
    const std::uint32_t servers = request.get(field::test::destinations);
    // With lengths in bytes, a console exposes too little of a list that needs a second page.
    const bool one_page = (request.get(field::features) & feature_bulk_length) != 0;
    if (request.get(field::test::loop) == 0 || concurrency == 0 || concurrency > max_concurrency ||
        !id.valid() || (procedure != Procedure::brw && procedure != Procedure::ping) ||
        (request.get(field::test::is_client) != 0 && servers == 0) ||
        servers > max_span * (one_page ? 1 : pages_for(max_payload))) {
        return Answer::invalid;
    }
    if (!holds(id)) return Answer::no_entry;
    if (!knows(batch)) {
        if (batches_.size() == max_batches) return Answer::no_memory;
        batches_.push_back(batch);
    }
    if (running_tests(batch) != 0) return Answer::busy;
    return tests_.size() == max_tests ? Answer::no_memory : Answer::ok;
}

Answer Session::add_test(const Message& request, std::span<const std::byte> bulk,
                         Verdict& verdict) noexcept {
    if (const Answer answer = admit_test(request); answer != Answer::ok) return answer;
    TestState test{.batch = request.get(field::test::batch)};
    if (request.get(field::test::is_client) != 0) {
        const std::size_t servers = request.get(field::test::destinations);
        if (bulk.empty()) {
            verdict = {Verdict::Action::fetch, destination_offset(servers - 1) + destination_bytes};
            return Answer::ok;
        }
        const auto workload = requested_workload(request);
        if (!workload) return Answer::invalid;
        test.traffic = {.workload = *workload,
                        .features = features_,
                        .loop = request.get(field::test::loop),
                        .concurrency = request.get(field::test::concurrency),
                        .stop_on_error = request.get(field::test::stop_on_error) != 0};
        const std::size_t units = servers * test.traffic.concurrency;
        if (units_ + units > capacity_) return Answer::no_memory;
        units_ += units;
        for (std::size_t index = 0; index < servers; ++index) {
            streams_.push_back(
                {load<Nid>(&bulk[destination_offset(index)], request.swapped()), tests_.size()});
        }
    }
    tests_.push_back(test);
    return Answer::ok;
}

void Session::run(BatchId batch) noexcept {
    if (running_tests(batch) != 0) return;
    for (Stream& stream : streams_) {
        TestState& test = tests_[stream.test];
        if (test.batch != batch) continue;
        test.order = Order::go;
        test.active_units += test.traffic.concurrency;
        stream.unstarted = true;
        ++unstarted_;
    }
    ++revision_;
}

void Session::stop(BatchId batch, Order order) noexcept {
    for (Stream& stream : streams_) {
        TestState& test = tests_[stream.test];
        if (test.batch != batch) continue;
        test.order = std::max(test.order, order);
        if (!std::exchange(stream.unstarted, false)) continue;
        test.active_units -= test.traffic.concurrency;
        --unstarted_;
    }
    ++revision_;
}

void Session::end() noexcept {
    for (const BatchId batch : batches_) stop(batch, Order::abort);
    for (const TestState& test : tests_) zombie_units_ += test.active_units;
    batches_.clear();
    tests_.clear();
    streams_.clear();
    id_ = {};
    features_ = known_features;
    references_ = units_ = brw_errors_ = ping_errors_ = 0;
    deadline_ = Tick::max();
    ++epoch_;
}

bool Session::knows(BatchId batch) const noexcept {
    return std::find(batches_.begin(), batches_.end(), batch) != batches_.end();
}

unsigned Session::running_tests(BatchId batch) const noexcept {
    return std::count_if(tests_.begin(), tests_.end(), [batch](const TestState& test) {
        return test.batch == batch && test.active_units != 0;
    });
}

}  // namespace ulnet::selftest
