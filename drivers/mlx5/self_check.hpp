#pragma once

/// \file
/// Tries every kind of request between two QPs of one port, before a transport is trusted with
/// anybody's data. It works for any transport, so that the check can itself be tested.

#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "mlx5/loopback.hpp"
#include "rdmacm/descriptors.hpp"
#include "rdmacm/transport.hpp"

namespace ulnet::driver::mlx5 {

template <rdmacm::Transport T>
class SelfCheck {
public:
    explicit SelfCheck(rdmacm::Adapter& adapter) : adapter_{adapter} {}

    /// An error says what went wrong.
    Result<> run() {
        return open()
            .and_then([this] { return send_every_size(); })
            .and_then([this] { return write_through_window(); })
            .and_then([this] { return write_after_revoking(); });
    }

private:
    /// From the shortest that rides in a CQE, by way of each number of blocks, to a gathered one.
    static constexpr std::array<std::uint32_t, 7> sizes{1, 44, 104, 172, 236, 237, frame_size};
    static constexpr rdmacm::QpSize qp_size{sizes.size(), sizes.size()};
    static constexpr std::uint32_t guard = 61, sink_size = frame_size - 2 * guard;
    static constexpr std::chrono::milliseconds patience{3000};

    using Frame = std::array<std::byte, frame_size>;
    struct Buffers {
        std::array<Frame, sizes.size()> sent, received;
        Frame guarded_sink;
    };

    struct End {
        typename T::Qp qp;
        unsigned batches = 0;
        std::vector<std::uint32_t> arrivals;
        ibv_wc_status status = IBV_WC_SUCCESS;
    };

    struct Visitor {
        Buffers& buffers;

        static End& end(void* lane) noexcept { return *static_cast<End*>(lane); }
        std::byte* received(void* lane, std::uint32_t length) {
            const std::size_t n = end(lane).arrivals.size();
            end(lane).arrivals.push_back(length);
            return buffers.received[n % sizes.size()].data();
        }
        void sent(void* lane) noexcept { --end(lane).batches; }
        void failed(void* lane, ibv_wc_status status) noexcept {
            if (end(lane).status == IBV_WC_SUCCESS) end(lane).status = status;
        }
    };

    static tl::unexpected<Error> defect(std::string what) {
        return fail(Errc::device_failure, std::move(what));
    }

    Result<> open() {
        if (auto opened = transport_.open(adapter_); !opened) return opened;
        auto pinned = adapter_.pin(std::as_writable_bytes(std::span{buffers_.get(), 1}),
                                   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, "the self-check");
        if (!pinned) return fail(pinned.error());
        registration_ = std::move(*pinned);
        window_ = adapter_.make_window();
        if (!window_) return fail(rdmacm::system_error("make a memory window"));
        channel_.reset(ibv_create_comp_channel(adapter_.context()));
        if (!channel_) return fail(rdmacm::system_error("make a completion channel"));

        int error = cq_.open(transport_, 2 * (qp_size.sends + qp_size.receives), channel_.get());
        for (End* end : {&source_, &target_}) {
            if (error == 0) error = end->qp.open(transport_, cq_, qp_size, registration_->lkey);
            if (error != 0) return fail(rdmacm::system_error("make its queues", error));
            cq_.attach(end->qp, end);
        }
        return connect_loopback(adapter_, *source_.qp.get(), *target_.qp.get());
    }

    /// Alone and in a burst, for more than a lap of every ring.
    Result<> send_every_size() {
        Result<> result;
        for (unsigned round = 0; round < 3; ++round) {
            for (const std::uint32_t& size : sizes) {
                if (result) result = send({&size, 1});
            }
            if (result) result = send(sizes);
        }
        return result;
    }

    Result<> send(std::span<const std::uint32_t> lengths) {
        for (std::size_t n = 0; n < lengths.size(); ++n) {
            target_.qp.receive(receives_++, buffers_->received[n].data());
            std::byte* frame = scramble(buffers_->sent[n]);
            if (!source_.qp.send_copy(frame, lengths[n])) {
                source_.qp.send(frame, lengths[n], registration_->lkey);
            }
        }
        target_.arrivals.clear();
        if (!target_.qp.ring_receives(receives_)) return defect("a receive could not be posted");
        if (auto done = complete(source_, "a send", lengths.size()); !done) return done;
        for (std::size_t n = 0; n < lengths.size(); ++n) {
            if (target_.arrivals[n] != lengths[n] ||
                std::memcmp(&buffers_->received[n], &buffers_->sent[n], lengths[n]) != 0) {
                return defect("a send of length " + std::to_string(lengths[n]) +
                              " arrived changed");
            }
        }
        return {};
    }

    Result<> write_through_window() {
        const std::uint32_t key = ibv_inc_rkey(window_->rkey);
        target_.qp.bind(*window_, key, sink());
        window_->rkey = key;
        if (auto done = complete(target_, "binding a window"); !done) return done;

        Frame expected = buffers_->guarded_sink;
        std::memcpy(&expected[guard], stage_write(), sink_size);
        // A write is known to have landed only once a later send has.
        if (auto done = send({sizes.data(), 1}); !done) {
            return defect("after a write through a window, " + done.error().message);
        }
        if (buffers_->guarded_sink == expected) return {};
        return defect("a write through a window arrived changed");
    }

    Result<> write_after_revoking() {
        target_.qp.invalidate(window_->rkey);
        if (auto done = complete(target_, "revoking a window"); !done) return done;

        const Frame expected = buffers_->guarded_sink;
        stage_write();
        const Result<> done = complete(source_, "a write through a revoked window");
        if (done || buffers_->guarded_sink != expected) {
            return defect("a write through a revoked window was let in");
        }
        return source_.status == IBV_WC_REM_ACCESS_ERR ? Result<>{} : done;
    }

    Memory sink() const noexcept { return memory(&buffers_->guarded_sink[guard]); }
    Memory memory(std::byte* data) const noexcept {
        return {data, sink_size, {registration_.get(), registration_->lkey}};
    }

    /// Gives the bytes that it writes.
    const std::byte* stage_write() noexcept {
        std::byte* bytes = scramble(buffers_->sent.back());
        source_.qp.write(memory(bytes),
                         {reinterpret_cast<std::uintptr_t>(sink().data), window_->rkey});
        return bytes;
    }

    /// Fills a frame with new bytes, so that old ones cannot pass for them.
    std::byte* scramble(Frame& frame) noexcept {
        for (std::byte& byte : frame) byte = static_cast<std::byte>(++counter_ % 251 + 1);
        return frame.data();
    }

    /// Posts what `end` has staged, and waits for it as a sleeping shard would.
    Result<> complete(End& end, const std::string& what, std::size_t arrivals = 0) {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        cq_.arm();
        ++end.batches;
        if (!end.qp.ring_sends()) return defect(what + " could not be posted");
        const bool woken = await_event();
        for (Visitor visitor{*buffers_};;
             std::this_thread::sleep_for(std::chrono::microseconds{20})) {
            const bool late = std::chrono::steady_clock::now() > deadline;
            cq_.poll(rdmacm::poll_burst, visitor);
            if (end.status != IBV_WC_SUCCESS) {
                return defect(what + " failed: " + ibv_wc_status_str(end.status));
            }
            if (end.batches == 0 && target_.arrivals.size() >= arrivals) break;
            if (late) return defect(what + " did not complete");
        }
        return woken ? Result<>{} : defect(what + " completed without waking an armed queue");
    }

    bool await_event() {
        pollfd channel{channel_->fd, POLLIN, 0};
        ibv_cq* cq = nullptr;
        void* context = nullptr;
        if (TEMP_FAILURE_RETRY(::poll(&channel, 1, patience.count())) != 1 ||
            ibv_get_cq_event(channel_.get(), &cq, &context) != 0) {
            return false;
        }
        ibv_ack_cq_events(cq, 1);
        cq_.notified();
        return true;
    }

    rdmacm::Adapter& adapter_;
    std::unique_ptr<Buffers> buffers_ = std::make_unique<Buffers>();
    rdmacm::MrHandle registration_;
    rdmacm::MwHandle window_;
    T transport_;
    rdmacm::CompletionChannelHandle channel_;
    typename T::Cq cq_;
    End source_, target_;
    std::uint32_t receives_ = 0, counter_ = 0;
};

}  // namespace ulnet::driver::mlx5
