#pragma once

/// \file
/// CQs and QPs that verbs creates, and whose rings the driver then works itself.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "mlx5/completion_ring.hpp"
#include "mlx5/doorbell.hpp"
#include "mlx5/work_rings.hpp"
#include "rdmacm/transport.hpp"

namespace ulnet::driver::mlx5 {

/// One shard's thread domain, which gives its QPs a doorbell register that nobody else writes.
class Transport {
public:
    static constexpr std::string_view name = "mlx5";
    class Cq;
    class Qp;

    /// Declines a device on which the self-check fails.
    static Result<> check(rdmacm::Adapter& adapter);
    Result<> open(rdmacm::Adapter& adapter);

private:
    struct DomainDeleter {
        void operator()(ibv_td* domain) const noexcept { ibv_dealloc_td(domain); }
    };

    std::unique_ptr<ibv_td, DomainDeleter> thread_domain_;
    rdmacm::PdHandle parent_domain_;
    Doorbell doorbell_;
};

class Transport::Qp {
public:
    int open(Transport& transport, Cq& cq, rdmacm::QpSize size);
    ibv_qp* get() const noexcept { return qp_.get(); }

    void receive(std::byte* data, std::uint32_t key) noexcept {
        receives_.add({data, frame_size, key});
    }
    bool ring_receives() noexcept {
        receives_.post();
        return true;
    }

    bool send(std::byte* frame, std::uint32_t length, std::uint32_t key) noexcept {
        if (length > SendRing::max_inline) {
            sends_.send({frame, length, key});
            return false;
        }
        sends_.send_inline(frame, length);
        return true;
    }
    void write(const Memory& source, Sink sink) noexcept {
        sends_.write(extent_of(source), sink.address, sink.key);
    }
    void bind(const ibv_mw& window, std::uint32_t key, const Memory& memory) noexcept {
        sends_.bind(window.rkey, key, extent_of(memory));
    }
    void invalidate(std::uint32_t key) noexcept { sends_.invalidate(key); }
    bool ring_sends() noexcept {
        sends_.signal_last();
        sends_.ring(*doorbell_);
        return true;
    }

private:
    friend class Cq;

    static Extent extent_of(const Memory& memory) noexcept {
        return {memory.data, memory.length, memory.key.local};
    }

    SendRing sends_;
    ReceiveRing receives_;
    Doorbell* doorbell_ = nullptr;
    std::uint32_t number_ = 0;
    void* lane_ = nullptr;
    Qp* next_in_bucket_ = nullptr;
    rdmacm::QpHandle qp_;
};

class Transport::Cq {
public:
    int open(Transport& transport, unsigned count, ibv_comp_channel* channel);
    ibv_cq* get() const noexcept { return cq_.get(); }

    void attach(Qp& qp, void* lane) noexcept;
    void detach(Qp& qp) noexcept { link_to(qp.number_) = qp.next_in_bucket_; }

    template <class Visitor>
    unsigned poll(unsigned limit, Visitor& visitor) noexcept {
        unsigned count = 0;
        for (; count < limit; ++count) {
            const Entry entry = ring_.take();
            if (!entry) break;
            Qp* qp = link_to(entry.qp_number());
            if (qp == nullptr) [[unlikely]] {
                continue;
            }
            if (entry.received()) {
                if (entry.holds_message()) entry.copy_message(qp->receives_.oldest());
                qp->receives_.drop_oldest();
                visitor.received(qp->lane_, entry.length());
            } else if (entry.sent()) {
                visitor.sent(qp->lane_);
            } else {
                visitor.failed(qp->lane_, explain_failure(entry, *qp));
            }
        }
        if (count > 0) ring_.acknowledge();
        return count;
    }

    bool arm() noexcept {
        ring_.arm();
        return ring_.empty();
    }
    void notified() noexcept { ring_.note_event(); }

private:
    /// The pointer to the attached QP of that number, or else the null that ends its chain.
    Qp*& link_to(std::uint32_t number) noexcept {
        Qp** link = &buckets_[number % buckets_.size()];
        while (*link != nullptr && (*link)->number_ != number) link = &(*link)->next_in_bucket_;
        return *link;
    }
    [[gnu::cold]] static ibv_wc_status explain_failure(Entry entry, Qp& qp) noexcept;

    CompletionRing ring_;
    rdmacm::CqHandle cq_;
    std::array<Qp*, 4096> buckets_{};
};

}  // namespace ulnet::driver::mlx5
