#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "selftest/requester.hpp"
#include "selftest/residents.hpp"

namespace ulnet::selftest {

/// A framework request to one node.
struct Question {
    Nid node;
    Procedure procedure;
    Message request;
    std::span<std::byte> bulk;  ///< For the node to fetch.
};

/// The nodes that a console has spoken to. It carries the console's requests to their shards,
/// notes whose session each reply names, and keeps the console's own alive.
class Roster {
public:
    Roster(Node& node, SessionId session, std::chrono::milliseconds timeout);

    Result<> start() { return desks_.start(); }

    /// Asks all at once, and waits until each has a reply or has failed, or `give_up` says so.
    std::vector<Result<Message>> ask(std::span<const Question> questions,
                                     const std::function<bool()>& give_up);

    NodeState state(Nid node) const;
    /// The nodes that are in the session, or may be.
    std::vector<Nid> enrolled() const;
    /// Stops keeping the session alive on any node.
    void dismiss_all();

private:
    struct Member;

    struct Errand : Call {
        Member* member = nullptr;
        std::atomic<bool> done{true};
    };

    /// The atomics are for the console's thread. The rest belongs to the shard.
    struct Member : Hook<Member> {
        unsigned shard = 0;
        std::atomic<NodeState> state{NodeState::unknown};
        std::atomic<bool> enrolled{false};
        std::atomic<std::uint32_t> timeout_s{0};
        Tick last_asked{};
        Errand keepalive;
    };

    /// The roster's Service on one shard.
    class Desk final : public Service {
    public:
        Desk(SessionId session, std::chrono::milliseconds timeout)
            : session_{session}, requester_{timeout} {}

        Errc open(Shard& shard) noexcept { return requester_.open(shard); }
        bool poll(Shard& shard) noexcept override;
        void send(Errand& errand) noexcept;
        void give_up() noexcept { requester_.cancel(); }
        void cancel() noexcept;
        bool idle() const noexcept { return in_flight_ == 0; }
        void close() noexcept { requester_.close(); }

    private:
        void note(const Errand& errand) const noexcept;
        void keep_alive(Tick now) noexcept;

        SessionId session_;
        Requester requester_;
        List<Member, Member> members_;
        unsigned in_flight_ = 0;
        Tick next_round_{};
    };

    Result<Member*> find_or_add(Nid node);
    void dispatch(std::span<Errand> errands);

    Node& node_;
    std::deque<Member> members_;
    std::unordered_map<Nid, Member*> by_nid_;
    Residents<Desk> desks_;
};

}  // namespace ulnet::selftest
