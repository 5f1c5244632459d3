#pragma once

/// \file
/// The seam between what the RDMA drivers share and what each does its own way.
///
/// A transport makes CQs and QPs, posts and polls. It keeps no account of room, buffers or
/// windows: it is never asked for more than fits. There is one object for each shard and device.
/// Every `open` and destructor runs on management's thread, and all else on the shard's, except
/// that management posts a QP's first receives.

#include <infiniband/verbs.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <ulnet/driver.hpp>

#include "rdmacm/adapter.hpp"

namespace ulnet::driver::rdmacm {

/// The most requests, of any kinds, that are ever outstanding. Each has one buffer at most.
struct QpSize {
    unsigned sends;
    unsigned receives;
};

/// One poll of a CQ may stop after this many entries.
inline constexpr unsigned poll_burst = 64;

/// Takes a CQ's entries. `lane` is what was attached with the entry's QP.
struct CompletionVisitor {
    /// The oldest receive has been filled. Gives its buffer.
    std::byte* received(void* lane, std::uint32_t length) noexcept;
    /// Everything up to the oldest `ring_sends` has completed.
    void sent(void* lane) noexcept;
    /// Any entry that is not a success, on either side, flushes included.
    void failed(void* lane, ibv_wc_status status) noexcept;
};

template <class T>
concept CqOf = requires(T& transport, typename T::Cq& cq, typename T::Qp& qp, unsigned count,
                        ibv_comp_channel* channel, void* lane, CompletionVisitor& visitor) {
    /// Makes room for `count` entries, which is never exceeded. Gives 0 or an errno.
    { cq.open(transport, count, channel) } -> std::same_as<int>;
    { cq.get() } -> std::same_as<ibv_cq*>;
    /// Comes before the QP can have entries.
    cq.attach(qp, lane);
    /// Comes just before the QP is reset.
    cq.detach(qp);
    /// Consumes up to `count` entries, and gives their number. Fewer than that and than
    /// `poll_burst` means that none is left. Those of a QP that is not attached are counted and not
    /// visited. It is a template.
    { cq.poll(count, visitor) } -> std::same_as<unsigned>;
    /// Asks for an event on the channel, and then tells whether the CQ is empty.
    { cq.arm() } -> std::same_as<bool>;
    /// One such event has been read.
    cq.notified();
};

template <class T>
concept QpOf = requires(T& transport, typename T::Cq& cq, typename T::Qp& qp, QpSize size,
                        std::byte* data, std::uint32_t length, std::uint32_t key,
                        std::uint32_t count, const Memory& memory, Sink sink, ibv_mw& window) {
    /// Makes a reliable QP in the reset state, with both its queues on `cq`. Gives 0 or an errno.
    /// `key` is that of all its receive buffers.
    { qp.open(transport, cq, size, key) } -> std::same_as<int>;
    { qp.get() } -> std::same_as<ibv_qp*>;

    /// Stages a receive of `frame_size` bytes. A frame's bytes are there when `poll` returns.
    /// `count` is of those before it since the start, and wraps.
    qp.receive(count, data);
    /// Posts the staged receives, of which there are some, up to `count`. False fails the lane.
    { qp.ring_receives(count) } -> std::same_as<bool>;

    /// Stages a send, not empty, if it can take a copy of the bytes at once.
    { qp.send_copy(data, length) } -> std::same_as<bool>;
    /// Stages a send, not empty, whose bytes are left alone until it completes.
    qp.send(data, length, key);
    qp.write(memory, sink);
    /// Stages the binding of a type 2 window for remote writes, under the new `key`, to take
    /// effect before later requests. `window.rkey` is still the old key, and changes on return.
    /// `memory.key.object` is the ibv_mr.
    qp.bind(window, key, memory);
    /// Stages the invalidation of a window's key, to take effect after earlier requests.
    qp.invalidate(key);
    /// Posts the staged requests, of which there are some, with the last alone signalled.
    { qp.ring_sends() } -> std::same_as<bool>;
};

/// All three types are default-constructed, opened once, and never moved.
template <class T>
concept Transport = CqOf<T> && QpOf<T> && requires(T& transport, Adapter& adapter) {
    { T::name } -> std::convertible_to<std::string_view>;
    /// Runs once, before the device listens. `unsupported` lets the next driver try.
    { T::check(adapter) } -> std::same_as<Result<>>;
    { transport.open(adapter) } -> std::same_as<Result<>>;
};

}  // namespace ulnet::driver::rdmacm
