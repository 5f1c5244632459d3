#pragma once

#include <boost/container/static_vector.hpp>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include "selftest/message.hpp"

namespace ulnet::selftest {

/// A node's test session: a pure state machine that answers the framework's requests, and says
/// which traffic should be running.
class Session {
public:
    static constexpr std::size_t max_batches = 64, max_tests = 256;

    /// What to do about a request.
    struct Verdict {
        enum class Action : std::uint8_t { reply, drop, fetch };
        Action action = Action::reply;
        std::size_t fetch_bytes = 0;  ///< Then hand the request in again, with that much bulk.
    };

    enum class Order : std::uint8_t { go, stop, abort };

    /// Names a test, also after its session has ended.
    struct TestId {
        std::uint64_t epoch = 0;
        std::size_t index = 0;
    };

    /// What a client is to send to each of a test's servers.
    struct Traffic {
        Workload workload;
        std::uint32_t features = 0;
        std::int32_t loop = 0;
        unsigned concurrency = 0;
        bool stop_on_error = false;
    };

    /// `capacity`: the most RPCs in flight that the session's tests may add up to.
    Session(std::chrono::seconds timeout, unsigned capacity);

    /// The request must be of `procedure`'s type. A STAT reply gets the session's counters only.
    Verdict handle(Procedure procedure, const Message& request, std::span<const std::byte> bulk,
                   Tick now, Message& reply) noexcept;
    /// Ends the session if its deadline has passed.
    void expire(Tick now) noexcept;
    Tick deadline() const noexcept { return deadline_; }

    /// Rises whenever traffic should start or stop.
    std::uint64_t revision() const noexcept { return revision_; }
    bool has_unstarted_streams() const noexcept { return unstarted_ != 0; }
    /// Calls `start(server, test, traffic)` for each stream of RPCs that nobody runs yet. If that
    /// returns true, the caller runs `traffic.concurrency` units, and reports the end of each.
    template <class Start>
    void offer_streams(Start&& start) noexcept {
        for (Stream& stream : streams_) {
            if (!stream.unstarted) continue;
            if (!start(stream.server, TestId{epoch_, stream.test}, tests_[stream.test].traffic)) {
                continue;
            }
            stream.unstarted = false;
            --unstarted_;
        }
    }
    Order order(TestId test) const noexcept;
    void count_errors(TestId test, std::uint32_t errors) noexcept;
    void unit_ended(TestId test) noexcept;

private:
    struct TestState {
        BatchId batch;
        Traffic traffic;
        unsigned active_units = 0;
        Order order = Order::go;
    };
    struct Stream {
        Nid server;
        std::size_t test;
        bool unstarted = false;
    };

    Answer make(const Message& request, Tick now, Message& reply) noexcept;
    Answer remove(SessionId id) noexcept;
    Answer describe(Message& reply) const noexcept;
    Answer report(SessionId id, Tick now, Message& reply) const noexcept;
    Answer control(const Message& request, Message& reply, Verdict& verdict) noexcept;
    Answer query(BatchId batch, std::int32_t index, Message& reply) const noexcept;
    Answer admit_test(const Message& request) noexcept;
    Answer add_test(const Message& request, std::span<const std::byte> bulk,
                    Verdict& verdict) noexcept;
    void run(BatchId batch) noexcept;
    void stop(BatchId batch, Order order) noexcept;
    void end() noexcept;

    bool holds(SessionId id) const noexcept { return id_.valid() && id == id_; }
    bool knows(BatchId batch) const noexcept;
    unsigned running_tests(BatchId batch) const noexcept;

    std::chrono::seconds timeout_;
    unsigned capacity_;

    SessionId id_;
    Name name_{};
    std::uint32_t features_ = known_features;
    std::uint64_t references_ = 0;
    Tick began_{}, deadline_ = Tick::max();
    boost::container::static_vector<BatchId, max_batches> batches_;
    boost::container::static_vector<TestState, max_tests> tests_;
    std::vector<Stream> streams_;
    std::size_t units_ = 0, unstarted_ = 0;
    std::uint32_t brw_errors_ = 0, ping_errors_ = 0;

    std::uint64_t epoch_ = 0, revision_ = 0;
    std::size_t zombie_units_ = 0;  ///< Still running for sessions that have ended.
};

}  // namespace ulnet::selftest
