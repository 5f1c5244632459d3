#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <utility>

#include <ulnet/message.hpp>

namespace ulnet {

namespace lnet {
class EventQueue;
class Portals;
}  // namespace lnet
namespace runtime {
class ShardCore;
}

/// An attached match entry. It belongs to its shard's thread, and unlinks when destroyed.
class ULNET_API Entry {
public:
    Entry() = default;
    Entry(Entry&& other) noexcept
        : portals_{std::exchange(other.portals_, nullptr)}, handle_{other.handle_} {}
    Entry& operator=(Entry&& other) noexcept {
        if (this != &other) {
            unlink();
            portals_ = std::exchange(other.portals_, nullptr);
            handle_ = other.handle_;
        }
        return *this;
    }
    ~Entry() { unlink(); }

    /// Stops new matches at once. The buffer is in use until the event that has `last` set.
    /// Harmless if the entry has gone already.
    void unlink() noexcept;
    /// Lets go of the handle. The entry stays until it is exhausted or its queue closes.
    void detach() noexcept { portals_ = nullptr; }

private:
    friend class Queue;
    Entry(lnet::Portals& portals, std::uint64_t handle) noexcept
        : portals_{&portals}, handle_{handle} {}

    lnet::Portals* portals_ = nullptr;
    std::uint64_t handle_ = 0;
};

/// Starts operations, attaches entries, and collects their events. It comes from `Shard::open`
/// and belongs to that shard's thread. No call blocks or allocates, except as stated.
///
/// Events are never dropped: while a queue's unread events fill it, the peers sending to it wait.
class ULNET_API Queue {
public:
    Queue() = default;
    Queue(Queue&& other) noexcept
        : shard_{other.shard_}, events_{std::exchange(other.events_, nullptr)} {}
    Queue& operator=(Queue&& other) noexcept {
        if (this != &other) {
            close();
            shard_ = other.shard_;
            events_ = std::exchange(other.events_, nullptr);
        }
        return *this;
    }
    ~Queue() { close(); }

    /// Takes a prefix of `burst`. Messages leave by the next `poll`: sooner if a frame fills, or
    /// if a lone PUT follows a lone arrival. The target may belong to any shard. Separate
    /// operations can end in any order.
    ///
    /// A burst of several stops with `exhausted` where it outruns a peer that is still keeping up.
    /// A lone operation is queued instead, up to `Limits::operations`.
    Accepted put(std::span<const Put> burst) noexcept;
    Accepted get(std::span<const Get> burst) noexcept;
    /// Returns `ok` if the operation was accepted.
    [[nodiscard]] Errc put(const Put& one) noexcept { return put({&one, 1}).refusal; }
    [[nodiscard]] Errc get(const Get& one) noexcept { return get({&one, 1}).refusal; }

    /// The entry sees the requests of this shard's peers only. To serve all, attach on each shard.
    [[nodiscard]] Outcome<Entry> attach(const Match& match) noexcept;

    /// Runs one pass of the shard, then returns `events()`.
    std::span<const Event> poll() noexcept;
    /// As `poll`, but a shard that has been quiet for a while may sleep, for at most `limit`.
    std::span<const Event> wait(std::chrono::nanoseconds limit = std::chrono::milliseconds{
                                    100}) noexcept;
    /// The events since the last call, valid until the next. This is what a Service calls.
    std::span<const Event> events() noexcept;

    /// Unlinks every entry and ends every operation early. Each still gets its last event.
    void cancel() noexcept;
    /// Cancels, discards the events, and runs the shard until all buffers are the caller's again.
    /// That takes about a second if a peer has stopped in mid-transfer.
    void close() noexcept;

private:
    friend class Shard;
    Queue(runtime::ShardCore& shard, lnet::EventQueue& events) noexcept
        : shard_{&shard}, events_{&events} {}
    Errc refusal() const noexcept;

    runtime::ShardCore* shard_ = nullptr;
    lnet::EventQueue* events_ = nullptr;
};

}  // namespace ulnet
