#pragma once

#include <fmt/format.h>

#include <chrono>
#include <deque>
#include <thread>

#include <ulnet/node.hpp>

namespace ulnet::selftest {

/// How often a thread that waits for a shard looks again.
inline constexpr std::chrono::microseconds look_again{200};

/// One Service of type T on every shard of a node, started and stopped from another thread.
///
/// T has `open(Shard&)`, `cancel()`, `idle()` and `close()`. It is closed only when idle, because
/// a busy Queue would have to run the shard from within one of its passes.
template <class T>
class Residents {
public:
    explicit Residents(Node& node) noexcept : node_{node} {}
    Residents(const Residents&) = delete;
    Residents& operator=(const Residents&) = delete;

    ~Residents() {
        for (unsigned index = 0; index < visited_; ++index) {
            if (index < running_) node_.call(index, [&](Shard&) { services_[index].cancel(); });
            while (!try_close(index)) std::this_thread::sleep_for(look_again);
        }
    }

    /// Makes the next shard's.
    template <class... Arguments>
    void emplace(Arguments&&... arguments) {
        services_.emplace_back(std::forward<Arguments>(arguments)...);
    }

    Result<> start() {
        for (T& service : services_) {
            Errc status = Errc::ok;
            node_.call(visited_++, [&](Shard& shard) {
                status = service.open(shard);
                if (status == Errc::ok) status = shard.add(service);
            });
            if (status != Errc::ok) {
                return fail(status, fmt::format("cannot start selftest on shard {}: {}; close a "
                                                "queue or remove a service there",
                                                running_, describe(status)));
            }
            ++running_;
        }
        return {};
    }

    T& operator[](unsigned shard) noexcept { return services_[shard]; }
    auto begin() const noexcept { return services_.begin(); }
    auto end() const noexcept { return services_.end(); }

private:
    bool try_close(unsigned index) {
        T& service = services_[index];
        const bool running = index < running_;
        bool closed = false;
        node_.call(index, [&](Shard& shard) {
            if (running && !service.idle()) return;
            if (running) shard.remove(service);
            service.close();
            closed = true;
        });
        return closed;
    }

    Node& node_;
    std::deque<T> services_;
    unsigned visited_ = 0, running_ = 0;
};

}  // namespace ulnet::selftest
