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
    int open(Transport& transport, Cq& cq, rdmacm::QpSize size, std::uint32_t receive_key);
    ibv_qp* get() const noexcept { return qp_.get(); }

    void receive(std::uint32_t count, std::byte* data) noexcept { receives_.set(count, data); }
    bool ring_receives(std::uint32_t count) noexcept {
        receives_.post(count);
        return true;
    }

    bool send_copy(std::byte* frame, std::uint32_t length) noexcept {
        if (length > SendRing::max_inline) return false;
        sends_.send_inline(frame, length);
        return true;
    }
    void send(std::byte* frame, std::uint32_t length, std::uint32_t key) noexcept {
        sends_.send({frame, length, key});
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
    void detach(Qp& qp) noexcept;

    template <class Visitor>
    unsigned poll(unsigned limit, Visitor& visitor) noexcept {
        return ring_.consume(limit, [&](Entry entry) {
            if (entry.qp_tag() != recent_tag_ && !find_lane(entry)) return;
            if (entry.received_in_buffer()) [[likely]] {
                visitor.received(recent_lane_, entry.length());
            } else if (entry.sent()) {
                visitor.sent(recent_lane_);
            } else if (entry.received()) {
                std::byte* buffer = visitor.received(recent_lane_, entry.length());
                if (entry.holds_message()) entry.copy_message(buffer);
            } else {
                visitor.failed(recent_lane_, explain_failure(entry.raw()));
            }
        });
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
    bool find_lane(Entry entry) noexcept {
        const Qp* qp = link_to(entry.qp_number());
        if (qp == nullptr) return false;
        recent_tag_ = entry.qp_tag();
        recent_lane_ = qp->lane_;
        return true;
    }
    [[gnu::cold]] static ibv_wc_status explain_failure(const mlx5_cqe64& cqe) noexcept;

    CompletionRing ring_;
    // A QP's entries tend to come in runs.
    std::uint32_t recent_tag_ = Entry::no_qp_tag;
    void* recent_lane_ = nullptr;
    rdmacm::CqHandle cq_;
    std::array<Qp*, 4096> buckets_{};
};

}  // namespace ulnet::driver::mlx5
