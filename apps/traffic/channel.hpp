#pragma once

#include "traffic/engine.hpp"
#include "traffic/protocol.hpp"

namespace ulnet::traffic {

/// Who a channel talks to, and on which topics.
struct Address {
    Nid peer;
    std::uint64_t token;
    Topic in, out;
    Tick timeout;
};

/// One strand of a session: at most one match entry, and operations to one entry of the peer's.
/// Failures go to the session's meter.
class Channel : public Listener {
public:
    Channel(const Address& address, Meter& meter) noexcept;

    virtual void open(Lane& lane) noexcept { lane_ = &lane; }
    /// Once in each pass until it is closed. Returns whether it had work.
    virtual bool step() noexcept = 0;
    /// Must come before destruction, on the shard.
    void close() noexcept;
    /// No event is still to come.
    bool idle() const noexcept { return outstanding_ == 0 && !attached_; }

protected:
    Shard& shard() const noexcept { return *lane_->shard; }
    bool closed() const noexcept { return closed_; }
    unsigned outstanding() const noexcept { return outstanding_; }

    /// An operation addressed to the peer's end of this channel.
    template <class Op>
    Op addressed() const noexcept {
        return {.target = peer_,
                .portal = session_portal,
                .timeout_ms = timeout_ms_,
                .match_bits = out_bits_,
                .user = tag()};
    }

    void listen(std::span<std::byte> buffer, Access access = Access::put) noexcept;

    /// These return how many were taken. The rest are to be offered again.
    unsigned offer(std::span<const Put> burst) noexcept { return count(lane_->queue.put(burst)); }
    unsigned offer(std::span<const Get> burst) noexcept { return count(lane_->queue.get(burst)); }
    bool offer(const Put& one) noexcept { return offer({&one, 1}) == 1; }
    bool offer(const Get& one) noexcept { return offer({&one, 1}) == 1; }

    /// Accounts for this many operations that have ended well.
    void retire(unsigned operations) noexcept { outstanding_ -= operations; }
    /// Accounts for any event. Returns whether it is a success that the channel should act on.
    bool account(const Event& event) noexcept {
        if (event.type <= EventType::replied) {
            --outstanding_;
        } else if (event.last) {
            attached_ = false;
        }
        if (!event.ok()) [[unlikely]] {
            note_failure(event.status);
            return false;
        }
        return !closed_ && event.type != EventType::unlinked;
    }

    template <class... Args>
    void fault(Errc code, fmt::format_string<const Args&...> format, const Args&... args) noexcept {
        meter_.errors.add(1);
        meter_.fail(code, format, args...);
    }
    /// Checks a message that has arrived in `payload` against its pattern and guards.
    void inspect(const Event& event, std::span<const std::byte> payload,
                 std::uint64_t message) noexcept;
    /// Gives `payload` the pattern that the peer's `inspect` expects.
    void fill(std::span<std::byte> payload, std::uint64_t message) const noexcept;

    Meter& meter_;

private:
    unsigned count(Accepted accepted) noexcept {
        outstanding_ += accepted.count;
        if (accepted.refusal != Errc::ok && accepted.refusal != Errc::exhausted) [[unlikely]] {
            note_failure(accepted.refusal);
        }
        return accepted.count;
    }
    void note_failure(Errc code) noexcept;

    Lane* lane_ = nullptr;
    unsigned outstanding_ = 0;
    bool attached_ = false, closed_ = false;
    Nid peer_;
    std::uint64_t in_bits_, out_bits_;
    std::uint32_t timeout_ms_;
    Entry entry_;
};

}  // namespace ulnet::traffic
