#pragma once

/// \file
/// A whole node that sends and checks verified traffic, polled by the test's own thread.

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <ulnet/ulnet.hpp>

namespace ulnet::rxe {

/// What became of a station's PUTs, and of those sent to it, by serial number.
struct Ledger {
    std::set<std::uint64_t> acked, never_left, unknown, arrived;
    Errc last_failure = Errc::ok;
};

/// It throws at a wrong byte, a message that arrives twice, or an operation that ends twice.
class Station {
public:
    static constexpr std::uint8_t portal = 9;

    /// A station that takes another's place starts from a higher `first_serial`.
    explicit Station(const std::vector<std::string>& interfaces, std::uint64_t first_serial = 0);

    /// Keeps acknowledged PUTs of several sizes under way to `target`, until `stop`.
    void send_to(Nid target) { target_ = target; }
    void stop() { target_ = any_nid; }
    bool idle() const { return under_way_.empty(); }
    /// One pass. True if there was an event.
    bool poll();

    /// A GET of the peer's `content`, whose event goes to `replies`.
    void get(Nid target, std::span<std::byte> sink, std::chrono::milliseconds limit);
    std::span<const std::byte> content() const { return content_.bytes(); }

    std::vector<ConnectionStatus> connections();
    /// LNet messages sent from this interface.
    std::uint64_t sent_from(Nid local);
    bool is_up(Nid local);
    /// Runs a call that waits for the shard, which only this thread can poll.
    void while_polling(const std::function<void()>& call);
    Status status();

    Node node;
    Nid nid;
    /// Of its PUTs. One whose ACK is lost takes this long to end.
    std::chrono::milliseconds timeout{30'000};
    Ledger ledger;
    std::vector<Event> replies;

private:
    std::span<const std::byte> payload(std::uint64_t serial) const;
    void send_more();
    void on_ack(const Event& event);
    void on_put(const Event& event);

    Buffer content_, inbox_;
    Queue queue_;
    Nid target_ = any_nid;
    std::uint64_t next_serial_;
    /// Places in the peer's inbox, the longest unused first.
    std::deque<std::uint32_t> free_places_;
    std::map<std::uint64_t, std::uint32_t> under_way_;
};

}  // namespace ulnet::rxe
