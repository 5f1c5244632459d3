#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include <ulnet/shard.hpp>

#include "base/list.hpp"
#include "selftest/message.hpp"
#include "selftest/plumbing.hpp"

namespace ulnet::selftest {

struct ByDeadline;

/// One RPC, from the side that asks. It must stay where it is until it has finished.
struct Call : Hook<Call>, Hook<ByDeadline> {
    Nid target;
    Procedure procedure = Procedure::debug;
    Message request;            ///< The requester fills in its ids.
    std::span<std::byte> bulk;  ///< What the target is to fetch or fill, if anything.
    Access bulk_access = Access::get;

    // The result.
    Errc status = Errc::ok;  ///< `ok` if a reply came, whatever it says.
    bool maybe_delivered = false;
    Message reply;
    Tick began{}, ended{};

private:
    friend class Requester;
    enum Part : std::uint8_t { request_part = 1, reply_part = 2, bulk_part = 4 };

    std::uint8_t unfinished_ = 0;  ///< The parts whose last event is still to come.
    bool bulk_withdrawn_ = false;
    Entry reply_entry_, bulk_entry_;
};

/// Makes RPCs to the peers of one shard.
class Requester {
public:
    explicit Requester(std::chrono::milliseconds timeout);

    [[nodiscard]] Errc open(Shard& shard) noexcept;
    void close() noexcept { queue_.close(); }

    void start(Call& call) noexcept;
    /// Ends a call as soon as its request has left or failed. Harmless if it has finished.
    void abort(Call& call, Errc reason) noexcept;
    /// Ends every call without waiting for peers.
    void cancel() noexcept;

    /// Reads events and deadlines. Each of these two returns whether it had work.
    bool collect() noexcept;
    /// Sends the requests of calls that have been started.
    bool submit() noexcept;
    Call* take_finished() noexcept { return take_first(finished_); }

    Shard& shard() const noexcept { return *shard_; }
    const Tally& sent() const noexcept { return sent_; }
    const Tally& expired() const noexcept { return expired_; }
    const Tally& errors() const noexcept { return errors_; }

private:
    Errc expose(Call& call) noexcept;
    Errc expose(Call& call, Call::Part part, Field<std::uint64_t> id, Match match) noexcept;
    void on_event(const Event& event, Tick now) noexcept;
    Errc on_reply(Call& call, const Event& event) noexcept;
    void settle(Call& call) noexcept;

    std::chrono::milliseconds timeout_;
    std::uint64_t next_id_;
    Shard* shard_ = nullptr;
    Queue queue_;
    List<Call, Call> unexposed_, unsent_, finished_;
    List<Call, ByDeadline> running_;
    Tally sent_, expired_, errors_;
};

}  // namespace ulnet::selftest
