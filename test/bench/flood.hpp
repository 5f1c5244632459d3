#pragma once

/// \file
/// The two ends of a stream of messages, on shards that the caller polls.

#include <unistd.h>

#include <algorithm>
#include <vector>

#include <ulnet/ulnet.hpp>

#include "timing.hpp"

namespace ulnet::bench {

inline constexpr std::uint8_t portal = 10;

template <class T>
T must(Result<T> result) {
    if (!result) die(result.error().message);
    return std::move(*result);
}

template <class T>
T must(Outcome<T> outcome) {
    if (!outcome) die(describe(outcome.error()));
    return std::move(*outcome);
}

inline Nid shm_nid(std::uint32_t address) { return Nid::of(Net::of(NetType::shm), address); }

/// It is the same in a child process.
inline const std::string domain = "bench" + std::to_string(getpid());

inline Settings settings_for(const std::vector<Nid>& nids) {
    Settings settings;
    for (const Nid nid : nids) {
        settings.interfaces.push_back(must(parse_interface(to_string(nid) + ",domain=" + domain)));
    }
    return settings;
}

/// For a process that holds many nodes, or runs under Valgrind.
inline constexpr Limits small_limits{.operations = 2048,
                                     .entries = 64,
                                     .lazy_blocks = 64,
                                     .peers = 256,
                                     .heap_bytes = std::size_t{64} << 20};

inline Node start_node(const Settings& settings, unsigned shards = 1) {
    return must(Node::start(
        settings, {.eal = {"--no-telemetry"}, .shards = shards, .polled_by_caller = true}));
}

/// Sends its operations in turn, over and over, and counts all that ends or arrives.
template <class Op>
class Flood {
public:
    explicit Flood(Shard& shard) : queue_{must(shard.open())} {}

    void accept(std::span<std::byte> buffer, std::uint64_t match_bits = 0) {
        must(queue_.attach({.portal = portal,
                            .match_bits = match_bits,
                            .buffer = buffer,
                            .access = Access::both,
                            .manage_remote = true}))
            .detach();
    }

    /// Sends `count` in all, with at most `depth` under way.
    void send(std::vector<Op> operations, std::size_t depth, std::uint64_t count = ~0ULL) {
        operations_ = std::move(operations);
        depth_ = depth;
        left_ = count;
        next_ = 0;
    }
    void send_more(std::uint64_t count) { left_ = count; }

    void step() {
        const std::size_t room =
            std::min({depth_ - under_way_, burst, left_, operations_.size() - next_});
        if (room != 0) offer(std::span{operations_}.subspan(next_, room));
        std::uint64_t ended = 0;
        const std::span<const Event> events = queue_.poll();
        for (const Event& event : events) {
            if (!event.ok()) die(describe(event.status));
            ended += event.last ? 1 : 0;
        }
        under_way_ -= ended;
        arrived_ += events.size() - ended;
    }

    bool finished() const { return left_ == 0 && under_way_ == 0; }
    std::uint64_t arrived() const { return arrived_; }

    static constexpr std::size_t burst = 127;  ///< One frame of 8-byte messages.

private:
    void offer(std::span<const Op> operations) {
        Accepted accepted{};
        if constexpr (std::is_same_v<Op, Put>) {
            accepted = queue_.put(operations);
        } else {
            accepted = queue_.get(operations);
        }
        if (accepted.refusal != Errc::ok && accepted.refusal != Errc::exhausted) {
            die(describe(accepted.refusal));
        }
        under_way_ += accepted.count;
        left_ -= accepted.count;
        next_ += accepted.count;
        if (next_ == operations_.size()) next_ = 0;
    }

    Queue queue_;
    std::vector<Op> operations_;
    std::size_t depth_ = 0, next_ = 0, under_way_ = 0, left_ = 0;
    std::uint64_t arrived_ = 0;
};

}  // namespace ulnet::bench
