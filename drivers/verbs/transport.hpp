#pragma once

/// \file
/// Posting and polling with the calls that every provider has. Requests are staged in chains, and
/// one call posts each chain. See rdmacm/transport.hpp for the contract.

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "rdmacm/transport.hpp"

namespace ulnet::driver::verbs {

class Transport {
public:
    class Cq;
    class Qp;
    static constexpr std::string_view name = "verbs";

    static Result<> check(rdmacm::Adapter& /*adapter*/) { return {}; }
    Result<> open(rdmacm::Adapter& adapter) {
        adapter_ = &adapter;
        return {};
    }

private:
    rdmacm::Adapter* adapter_ = nullptr;
};

/// Work requests that are linked once, each with a buffer of its own, and reused from the start.
template <class Request>
class Chain {
public:
    struct Link {
        Request request;
        ibv_sge buffer;
    };

    void open(unsigned length, std::uint64_t id) {
        links_.resize(length);
        for (Link* link = links_.data(); link != links_.data() + length; ++link) {
            link->request.wr_id = id;
            link->request.sg_list = &link->buffer;
            link->request.num_sge = 1;
            if (link != links_.data()) link[-1].request.next = &link->request;
        }
    }

    Request& add() noexcept { return links_[staged_++].request; }
    Request& add(const std::byte* data, std::uint32_t length, std::uint32_t key) noexcept {
        links_[staged_].buffer = {reinterpret_cast<std::uintptr_t>(data), length, key};
        return add();
    }
    Request& last() noexcept { return links_[staged_ - 1].request; }

    /// Hands the staged requests to `ibv_post_send` or `ibv_post_recv`.
    template <class Post>
    bool post(ibv_qp* qp, Post post_chain) noexcept {
        Request* rest = std::exchange(last().next, nullptr);
        Request* refused = nullptr;
        const bool posted = post_chain(qp, &links_.front().request, &refused) == 0;
        last().next = rest;
        staged_ = 0;
        return posted;
    }

private:
    std::vector<Link> links_;
    unsigned staged_ = 0;
};

class Transport::Qp {
public:
    Qp() = default;
    Qp(const Qp&) = delete;
    Qp& operator=(const Qp&) = delete;
    ~Qp();

    int open(Transport& transport, Cq& cq, rdmacm::QpSize size, std::uint32_t receive_key);
    ibv_qp* get() const noexcept { return qp_.get(); }
    /// What all of its requests carry, and no other QP of its CQ has ever had.
    std::uint64_t id() const noexcept { return id_; }

    void receive(std::uint32_t /*count*/, std::byte* data) noexcept {
        receives_.add(data, frame_size, receive_key_);
    }
    bool ring_receives(std::uint32_t /*count*/) noexcept {
        return receives_.post(get(), ibv_post_recv);
    }

    /// Even inline bytes are copied only when the chain is posted.
    bool send_copy(std::byte* /*data*/, std::uint32_t /*length*/) noexcept { return false; }
    void send(std::byte* data, std::uint32_t length, std::uint32_t key) noexcept {
        prepare(sends_.add(data, length, key), IBV_WR_SEND, 1, inline_flag(length));
    }
    void write(const Memory& source, Sink sink) noexcept {
        ibv_send_wr& request = sends_.add(source.data, source.length, source.key.local);
        prepare(request, IBV_WR_RDMA_WRITE, 1, inline_flag(source.length));
        request.wr.rdma = {sink.address, sink.key};
    }
    void bind(ibv_mw& window, std::uint32_t key, const Memory& memory) noexcept {
        ibv_send_wr& request = sends_.add(nullptr, 0, window.rkey);
        prepare(request, IBV_WR_BIND_MW, 0, 0);
        binding_ = true;
        request.bind_mw = {
            &window,
            key,
            {static_cast<ibv_mr*>(memory.key.object), reinterpret_cast<std::uintptr_t>(memory.data),
             memory.length, IBV_ACCESS_REMOTE_WRITE}};
    }
    void invalidate(std::uint32_t key) noexcept {
        ibv_send_wr& request = sends_.add();
        prepare(request, IBV_WR_LOCAL_INV, 0, 0);
        request.invalidate_rkey = key;
    }
    bool ring_sends() noexcept {
        sends_.last().send_flags |= IBV_SEND_SIGNALED;
        return sends_.post(get(), std::exchange(binding_, false) ? post_binds : ibv_post_send);
    }

private:
    static int post_binds(ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** refused) noexcept;
    static void prepare(ibv_send_wr& request, ibv_wr_opcode opcode, int buffers,
                        unsigned flags) noexcept {
        request.opcode = opcode;
        request.num_sge = buffers;
        request.send_flags = flags;
        request.invalidate_rkey = 0;
    }
    unsigned inline_flag(std::uint32_t length) const noexcept {
        return length <= max_inline_ ? IBV_SEND_INLINE : 0;
    }

    Chain<ibv_send_wr> sends_;
    Chain<ibv_recv_wr> receives_;
    std::uint32_t max_inline_ = 0;
    std::uint32_t receive_key_ = 0;
    bool binding_ = false;
    std::uint64_t id_ = 0;
    Cq* cq_ = nullptr;
    rdmacm::QpHandle qp_;
};

/// A QP's id is a seat's number and a serial number, so an entry that outlives its QP is known
/// for what it is, whoever has the seat or the QP's number by then.
class Transport::Cq {
public:
    int open(Transport& transport, unsigned count, ibv_comp_channel* channel);
    ibv_cq* get() const noexcept { return cq_.get(); }

    // Management's side.
    std::uint64_t make_id();
    void free_id(std::uint64_t id) { free_seats_.push_back(static_cast<std::uint32_t>(id)); }

    void attach(Qp& qp, void* lane) noexcept { seat(qp.id()) = {qp.id(), lane}; }
    void detach(Qp& qp) noexcept { seat(qp.id()) = {}; }

    template <class Visitor>
    unsigned poll(unsigned count, Visitor& visitor) noexcept {
        if (count == 0) return 0;
        const unsigned early = std::exchange(peeked_, 0);
        const unsigned total = early + fetch(std::min(count, rdmacm::poll_burst) - early, early);
        for (unsigned i = 0; i < total; ++i) {
            const ibv_wc& entry = entries_[i];
            const Seat& sender = seat(entry.wr_id);
            if (sender.id != entry.wr_id) [[unlikely]] {
                continue;
            }
            if (entry.status != IBV_WC_SUCCESS) [[unlikely]] {
                visitor.failed(sender.lane, entry.status);
            } else if (entry.opcode == IBV_WC_RECV) {
                visitor.received(sender.lane, entry.byte_len);
            } else {
                visitor.sent(sender.lane);
            }
        }
        return total;
    }

    bool arm() noexcept {
        if (!armed_) armed_ = ibv_req_notify_cq(get(), 0) == 0;
        // There is no looking without taking, so the entry is kept for the next poll.
        if (peeked_ == 0) peeked_ = fetch(1, 0);
        return armed_ && peeked_ == 0;
    }
    void notified() noexcept { armed_ = false; }

private:
    struct Seat {
        std::uint64_t id = 0;
        void* lane = nullptr;
    };

    Seat& seat(std::uint64_t id) noexcept { return seats_[static_cast<std::uint32_t>(id)]; }
    /// A CQ that cannot be polled counts as empty. The device says why in an event of its own.
    unsigned fetch(unsigned count, unsigned first) noexcept {
        return std::max(ibv_poll_cq(get(), static_cast<int>(count), entries_.data() + first), 0);
    }

    rdmacm::CqHandle cq_;
    unsigned peeked_ = 0;
    bool armed_ = false;
    std::vector<Seat> seats_;
    std::array<ibv_wc, rdmacm::poll_burst> entries_{};

    std::vector<std::uint32_t> free_seats_;
    std::uint32_t seats_used_ = 0, serial_ = 0;
};

}  // namespace ulnet::driver::verbs
