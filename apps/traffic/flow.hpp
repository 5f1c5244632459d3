#pragma once

/// \file
/// The two ends of a stream of messages. Messages are numbered from 0 across all phases.

#include <limits>

#include "traffic/channel.hpp"
#include "traffic/slots.hpp"

namespace ulnet::traffic {

/// Starts the operations.
class Initiator : public Channel {
public:
    using Channel::Channel;

    /// Sends `count` more, or with 0 until halted.
    virtual void launch(std::uint64_t count, bool measure) noexcept {
        limit_ = count == 0 ? std::numeric_limits<std::uint64_t>::max() : issued_ + count;
        measuring_ = measure;
    }
    void halt() noexcept { limit_ = issued_; }

    bool drained() const noexcept { return completed_ >= limit_; }
    std::uint64_t completed() const noexcept { return completed_; }

protected:
    std::uint64_t issued_ = 0, completed_ = 0, limit_ = 0;
    bool measuring_ = false;
};

/// Exposes a buffer to them, and counts their events.
class Responder : public Channel {
public:
    using Channel::Channel;

    std::uint64_t arrived() const noexcept { return arrived_; }
    std::uint64_t bytes() const noexcept { return bytes_; }
    /// It has seen `count` messages, and all that it owes for them has gone.
    bool settled(std::uint64_t count) const noexcept {
        return arrived_ >= count && outstanding() == 0 && !owes();
    }

protected:
    virtual bool owes() const noexcept { return false; }

    std::uint64_t arrived_ = 0, bytes_ = 0;
};

/// These allocate, so they are not for a shard.
Result<std::unique_ptr<Initiator>> make_initiator(Node& node, const Workload& workload,
                                                  const Address& address, Meter& meter);
Result<std::unique_ptr<Responder>> make_responder(Node& node, const Workload& workload,
                                                  const Address& address, Meter& meter);

/// One side's part in a session's traffic. It has both ends only if that is bidirectional.
struct Flows {
    enum class Side : std::uint8_t { client, server };

    std::unique_ptr<Initiator> initiator;
    std::unique_ptr<Responder> responder;

    static Result<Flows> make(Node& node, const Workload& workload, Side side, Nid peer,
                              std::uint64_t token, Meter& meter);

    void open(Lane& lane) noexcept;
    bool step() noexcept {
        const bool sent = initiator && initiator->step();
        const bool answered = responder && responder->step();
        return sent || answered;
    }
    void close() noexcept;
    bool idle() const noexcept;

    std::uint64_t completed() const noexcept { return initiator ? initiator->completed() : 0; }
    std::uint64_t arrived() const noexcept { return responder ? responder->arrived() : 0; }
    std::uint64_t arrived_bytes() const noexcept { return responder ? responder->bytes() : 0; }
};

}  // namespace ulnet::traffic
