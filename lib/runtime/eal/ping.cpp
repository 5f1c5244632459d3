#include "runtime/eal/ping.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace ulnet::runtime {
namespace {

/// One ping, and perhaps a discovery after it, a pass at a time.
class Pinger {
public:
    Pinger(Nid peer, std::chrono::milliseconds timeout, bool discover)
        : peer_{peer}, timeout_{timeout}, discover_{discover} {}

    bool step(ShardCore& shard) noexcept {
        if (stage_ == Stage::opening) open(shard);
        if (stage_ == Stage::sending) send(shard);
        if (stage_ == Stage::awaiting_reply) collect(shard);
        if (stage_ == Stage::discovering) {
            if (!shard.discovering(peer_)) {
                finish(Errc::ok);
            } else {
                wait_or_time_out(shard);
            }
        }
        return stage_ == Stage::done;
    }

    Outcome<std::span<const std::byte>> reply() const {
        if (status_ != Errc::ok) return tl::unexpected{status_};
        return std::span{reply_}.first(length_);
    }

private:
    enum class Stage : std::uint8_t { opening, sending, awaiting_reply, discovering, done };

    void open(ShardCore& shard) noexcept {
        deadline_ = shard.now() + timeout_;
        auto queue = shard.open();
        if (!queue) return finish(queue.error());
        queue_ = std::move(*queue);
        stage_ = Stage::sending;
    }

    void send(ShardCore& shard) noexcept {
        const Errc refusal = queue_.get({.target = peer_,
                                         .portal = ping_portal,
                                         .timeout_ms = static_cast<std::uint32_t>(timeout_.count()),
                                         .match_bits = ping_match_bits,
                                         .sink = reply_});
        if (refusal == Errc::exhausted) return wait_or_time_out(shard);
        if (refusal != Errc::ok) return finish(refusal);
        stage_ = Stage::awaiting_reply;
    }

    void collect(ShardCore& shard) noexcept {
        const auto events = queue_.events();
        if (events.empty()) return;
        length_ = events.front().length;
        if (!events.front().ok() || !discover_) return finish(events.front().status);
        shard.rediscover(peer_);
        stage_ = Stage::discovering;
    }

    void wait_or_time_out(ShardCore& shard) noexcept {
        if (shard.now() >= deadline_) return finish(Errc::timed_out);
        shard.wake_at(deadline_);
    }

    void finish(Errc status) noexcept {
        queue_ = {};
        status_ = status;
        stage_ = Stage::done;
    }

    const Nid peer_;
    const std::chrono::milliseconds timeout_;
    const bool discover_;
    Stage stage_ = Stage::opening;
    Tick deadline_{};
    Queue queue_;
    Errc status_ = Errc::ok;
    std::uint32_t length_ = 0;
    std::array<std::byte, max_unregistered> reply_{};
};

}  // namespace

Result<PingReply> ping_peer(Engine& engine, Nid peer, std::chrono::milliseconds timeout,
                            bool discover) {
    if (timeout.count() <= 0 || timeout > std::chrono::hours{24}) {
        return fail(Errc::invalid_argument, "a ping's timeout must be from 1 ms to 24 hours");
    }
    const auto failure = [&](Errc code, std::string_view cause) {
        return fail(code, fmt::format("cannot {} {}: {}", discover ? "discover" : "ping",
                                      to_string(peer), cause));
    };
    const auto shard =
        engine.manage([&](Management& management) { return management.place(peer, {}); });
    if (!shard) return failure(shard.error().code, shard.error().message);

    const auto pinger = std::make_shared<Pinger>(peer, timeout, discover);
    const Deadline deadline = std::chrono::steady_clock::now() + timeout + Engine::patience;
    if (!engine.perform({{*shard, [pinger](ShardCore& core) { return pinger->step(core); }}},
                        deadline)[0]) {
        return failure(Errc::timed_out, fmt::format("shard {} is not being polled", *shard));
    }
    const auto reply = pinger->reply();
    if (!reply) return failure(reply.error(), describe(reply.error()));
    return parse_ping_reply(*reply);
}

}  // namespace ulnet::runtime
