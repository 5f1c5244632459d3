#pragma once

/// \file
/// What an application asks of a Queue, and what it hears back.

#include <cstddef>
#include <cstdint>
#include <span>

#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>

namespace ulnet {

/// LNet's largest message.
inline constexpr std::size_t max_payload = std::size_t{1} << 20;
/// A buffer up to this size may lie anywhere. A larger one must lie in one Buffer or Region.
inline constexpr std::size_t max_unregistered = 3976;
/// Portal 0 is LNet's own.
inline constexpr unsigned portal_count = 64;

/// Names a local interface for as long as it exists.
enum class InterfaceId : std::uint8_t { any = 0xff };

/// Sends `payload` to the match entry at `target` that takes it. The payload must not change
/// until the operation's one event: `acked` if `ack` is set, else `sent`.
struct Put {
    Nid target;
    std::uint8_t portal = 0;
    bool ack = false;
    /// With an interface named, exactly that one and exactly `target` are used.
    InterfaceId via = InterfaceId::any;
    std::uint32_t timeout_ms = 0;  ///< 0: `transaction_timeout`.
    std::uint64_t match_bits = 0;
    std::uint64_t header_data = 0;  ///< Shown in the target's event.
    std::uint32_t offset = 0;       ///< Used if the entry has `manage_remote`.
    std::span<const std::byte> payload;
    std::uint64_t user = 0;  ///< Returned in the event.
};

/// Fetches up to `sink.size()` bytes from a match entry at `target`. Its one event is `replied`.
struct Get {
    Nid target;
    std::uint8_t portal = 0;
    /// Set it if the entry is known to fill `sink`. It saves a round trip with stock nodes, which
    /// can lose the end of a shorter answer sent that way.
    bool exact = false;
    InterfaceId via = InterfaceId::any;
    std::uint32_t timeout_ms = 0;
    std::uint64_t match_bits = 0;
    std::uint32_t offset = 0;
    std::span<std::byte> sink;
    std::uint64_t user = 0;
};

enum class Access : std::uint8_t { put = 1, get = 2, both = 3 };

/// Exposes `buffer` to peers' PUTs and GETs: LNet's match entry and its memory descriptor.
///
/// Entries with ignore bits are tried first, then the others, each in the order attached. The
/// first that matches decides: if the request does not fit and `truncate` is off, it is dropped.
struct Match {
    std::uint8_t portal = 0;
    std::uint64_t match_bits = 0;
    std::uint64_t ignore_bits = 0;
    /// Any of the peer's NIDs. If it moves to another shard, the entry ends with `wrong_shard`.
    Nid peer = any_nid;
    std::uint32_t pid = any_pid;
    std::span<std::byte> buffer;  ///< Less than 4 GiB.
    Access access = Access::put;
    /// On: a request lands at the offset that it names. Off: right after the one before.
    bool manage_remote = false;
    bool truncate = false;
    bool ack = true;  ///< Off: never acknowledge.
    /// The entry is exhausted after this many requests. Negative: no limit.
    std::int32_t threshold = -1;
    /// If not 0, the most that one request may take. The entry is exhausted when less is left.
    std::uint32_t max_size = 0;
    bool auto_unlink = true;  ///< Unlink when exhausted.
    bool first = false;       ///< Go before the entries already attached.
    std::uint64_t user = 0;   ///< Returned in every event.
};

enum class EventType : std::uint8_t {
    sent,      ///< A PUT has reached the next hop. Nothing says that an entry took it.
    acked,     ///< The target has taken `length` bytes of a PUT.
    replied,   ///< `length` bytes of a GET are in its sink.
    put,       ///< A peer has put `length` bytes at `offset` of an entry's buffer.
    get,       ///< A peer has been sent `length` bytes from `offset` of an entry's buffer.
    unlinked,  ///< An entry that was idle has been unlinked on request.
};

struct alignas(64) Event {
    std::uint64_t user;
    Nid peer;  ///< `put`, `get`: the initiator's primary NID. Otherwise the target, as named.
    EventType type;
    Errc status;
    /// This is the last event of its operation or entry, whose buffer is the caller's again.
    bool last;
    /// For a failed operation: false if the peer cannot have seen it, so it is safe to repeat.
    bool maybe_delivered;
    std::uint32_t length;

    // The rest is for `put` and `get` only.
    std::uint32_t offset;
    std::uint32_t requested;  ///< More than `length` if the request was truncated.
    std::uint64_t match_bits;
    std::uint64_t header_data;
    Nid source;  ///< The NID that the request came from.
    std::uint32_t pid;
    std::uint8_t portal;
    InterfaceId interface;  ///< Where it arrived. Answer `source` through it to retrace the path.

    bool ok() const noexcept { return status == Errc::ok; }
};

/// How much of a burst was taken. Each accepted operation ends in exactly one event.
struct [[nodiscard]] Accepted {
    std::uint32_t count;
    /// Why the next one was not taken, or `ok`. After `exhausted`, poll and offer it again.
    Errc refusal;
};

}  // namespace ulnet
