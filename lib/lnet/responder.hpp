#pragma once

#include <array>
#include <cstdint>

#include "lnd/upper.hpp"
#include "lnet/portals.hpp"
#include "wire/packed.hpp"

namespace ulnet::lnet {

struct Stack;

/// Takes what peers send: requests to the match entries, and responses to their operations.
///
/// responder.cpp has the messages that come whole, runs.cpp a quicker way with the commonest of
/// those, offers.cpp those that come by rendezvous or wait on a lazy portal, and arrival.hpp what
/// they share.
class Responder {
public:
    explicit Responder(Stack& stack) noexcept : stack_{stack} {}

    lnd::Taken receive(Path& path, const wire::LnetHeader& header,
                       const std::byte* payload) noexcept;
    lnd::Taken receive_records(lnd::Connection& connection, lnd::Frame& frame) noexcept;
    /// Whether a PUT_REQ or a GET_REQ may be taken now. It waits as one that came whole would.
    bool has_room_for(const Path& path, const wire::LnetHeader& offer) noexcept;
    lnd::Taken take_offer(Operation& offer) noexcept;

    /// Makes the event of an arrival that has finished, and then its ACK.
    void report(Operation& arrival) noexcept;
    /// Makes the events of the GETs whose replies were lent.
    void report(const Batch& replies) noexcept;
    /// Turns a PUT that has been taken into its ACK, or destroys it if it wants none.
    void acknowledge(Operation& put) noexcept;

    void set_lazy(unsigned portal, bool lazy) noexcept;
    /// Gives a new entry the PUTs that have been waiting for it.
    void offer_waiting(MatchEntry& entry) noexcept;
    unsigned waiting_count() const noexcept;

private:
    /// A message that has come whole. With a `lender`, the payload is in the sender's memory.
    struct Message {
        wire::LnetHeader header;
        const std::byte* payload;
        driver::Lane* lender;
        const Peer* peer;  ///< Of the source, if it has a record.
    };
    enum class Screening : std::uint8_t { deliver, drop, malformed };

    // runs.cpp
    template <std::uint32_t Form>
    void take_requests(lnd::Connection& connection, lnd::Frame& frame,
                       std::uint32_t control) noexcept;
    bool lend_replies(lnd::Connection& connection, lnd::Frame& frame,
                      std::uint32_t control) noexcept;
    template <std::uint32_t Form>
    void take_responses(lnd::Connection& connection, lnd::Frame& frame,
                        std::uint32_t control) noexcept;

    // responder.cpp
    lnd::Taken take_record(lnd::Connection& connection, lnd::Frame& frame) noexcept;
    bool waits_for_credit(Path& path, std::uint32_t length) noexcept;
    Batch* awaited_batch(wire::Handle handle, wire::LnetType response,
                         std::uint32_t length) const noexcept;
    lnd::Taken take_put(Path& path, const Message& message) noexcept;
    lnd::Taken take_get(Path& path, const Message& message) noexcept;
    lnd::Taken take_response(const Message& message) noexcept;
    lnd::Taken answer_operation(Message message) noexcept;
    lnd::Taken take_unmatched(Path& path, Message message) noexcept;
    bool respond_at_once(Path& path, const wire::LnetHeader& response,
                         const std::byte* data) noexcept;
    bool can_queue_response(const Path& path) noexcept;
    void queue_response(Path& path, Operation& operation, wire::LnetHeader response,
                        std::byte* data) noexcept;
    void queue_reply(Path& path, Message message, MatchEntry& entry, Claim claim) noexcept;
    Screening screen(const Path& path, const wire::LnetHeader& header) const noexcept;
    const Peer* source_of(const Path& path, const wire::LnetHeader& header) const noexcept;
    lnd::Taken drop(std::uint32_t length) noexcept;
    Operation* awaited(wire::Handle handle, wire::LnetType response) const noexcept;

    // offers.cpp
    void remember(Operation& operation, const Path& path, const wire::LnetHeader& request,
                  const Peer* source) noexcept;
    void assign(Operation& arrival, MatchEntry& entry, Claim claim) noexcept;
    void match_offer(Operation& offer, MatchEntry* entry) noexcept;
    void take_offered_reply(Operation& offer) noexcept;
    void take_reserved_offer(Operation& offer) noexcept;
    void refuse(Operation& request) noexcept;
    lnd::Taken keep_waiting(Path& path, const Message& message) noexcept;
    void free_copy(lnd::Block* first) noexcept;
    bool is_lazy(unsigned portal) const noexcept { return (lazy_portals_ >> portal & 1) != 0; }

    Stack& stack_;
    std::uint64_t lazy_portals_ = 0;
    std::array<List<Timed, Timed>, portal_count> waiting_;
};

}  // namespace ulnet::lnet
