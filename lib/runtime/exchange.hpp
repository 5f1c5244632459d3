#pragma once

#include <span>
#include <vector>

#include "lnet/stack.hpp"
#include "runtime/host.hpp"
#include "runtime/wiring.hpp"

namespace ulnet::runtime {

/// A shard's end of the rings to management and to the other shards.
class Exchange final : public lnd::Uplink, public lnet::Neighbours {
public:
    Exchange(unsigned shard, Wiring& wiring, Host& host);
    virtual ~Exchange() = default;

    /// Before anything else.
    void serve(lnet::Stack& stack) noexcept;

    bool tell(const lnd::Notice& notice) noexcept override { return report(notice); }
    bool tell(const lnet::Notice& notice) noexcept override { return report(notice); }
    std::span<Put> room_for_errands(unsigned shard, std::size_t most) noexcept override;
    void send_errands(unsigned shard, std::size_t count) noexcept override;
    void cancel(unsigned shard, lnet::Errand errand) noexcept override;

    /// Takes what that shard has sent.
    void receive(unsigned shard) noexcept;
    /// Returns the results of other shards' operations, and rings for all that has been written.
    bool flush() noexcept { return has_work() && flush_all(); }
    bool has_work() const noexcept {
        return unrung_ != 0 ||
               (proxy_ != nullptr && (proxy_->has_events() || proxy_->has_finished()));
    }

private:
    /// Fills a ring in place, and publishes many elements at a time.
    template <class T>
    class Writer {
    public:
        void connect(Ring<T>& ring) noexcept { ring_ = &ring; }
        /// Never empty, because the rings cannot overflow.
        std::span<T> room() noexcept {
            if (used_ == room_.size()) {
                publish();
                room_ = ring_->reserve(256);
            }
            return room_.subspan(used_);
        }
        void advance(std::size_t count) noexcept { used_ += count; }
        void push(const T& element) noexcept {
            room().front() = element;
            advance(1);
        }
        void publish() noexcept {
            if (!room_.empty()) ring_->publish(used_);
            room_ = {};
            used_ = 0;
        }

    private:
        Ring<T>* ring_ = nullptr;
        std::span<T> room_;
        std::size_t used_ = 0;
    };
    struct Neighbour {
        Writer<Put> forwarded;
        Writer<lnet::Returned> returned;
        unsigned lent = 0;  ///< Our operations that it has.
    };

    bool report(const Report& report) noexcept;
    bool flush_all() noexcept;
    std::size_t run_errands(std::span<const Put> waiting) noexcept;
    void give_back(lnet::Errand errand, std::uint32_t length, Errc status,
                   bool maybe_delivered) noexcept;

    const unsigned shard_;
    Wiring& wiring_;
    Host& host_;
    lnet::Stack* stack_ = nullptr;
    lnet::EventQueue* proxy_ = nullptr;
    std::uint64_t unrung_ = 0;  ///< A bit for each shard, and one for management.
    std::vector<Neighbour> neighbours_;
};

}  // namespace ulnet::runtime
