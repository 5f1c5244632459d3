#pragma once

#include <cstdint>

namespace ulnet {

/// Totals since the node started. `T` is a plain number everywhere but inside a shard.
template <class T>
struct BasicCounters {
    // LNet messages and their payload bytes, counted as a kernel counts them.
    T send_count{}, send_length{}, recv_count{}, recv_length{}, drop_count{}, drop_length{};
    T errors{};          ///< Events that reported a failure.
    T timeouts{};        ///< Operations that reached their deadline.
    T resends{};         ///< Messages that never left and were given another path.
    T late_responses{};  ///< ACKs and REPLYs whose operation had ended.
    T forwarded{};       ///< Operations handed to another shard.
    T frames_sent{}, frames_received{}, noops_sent{};
    T malformed{};  ///< Connections closed because of what the peer sent.
    T connections_opened{}, connections_closed{};
    T retransmits{};  ///< Refusals for want of a shared resource.
    T delays{};       ///< Entries to the delay list.
    T passes{}, sleeps{};
    T busy_ns{};  ///< Time in passes that had work.
};

using Counters = BasicCounters<std::uint64_t>;

/// Calls `visit(name, counter...)` for each counter, with that counter of every set given.
template <class Visit, class... Sets>
constexpr void for_each_counter(Visit&& visit, Sets&... sets) {
    visit("send_count", sets.send_count...);
    visit("send_length", sets.send_length...);
    visit("recv_count", sets.recv_count...);
    visit("recv_length", sets.recv_length...);
    visit("drop_count", sets.drop_count...);
    visit("drop_length", sets.drop_length...);
    visit("errors", sets.errors...);
    visit("timeouts", sets.timeouts...);
    visit("resends", sets.resends...);
    visit("late_responses", sets.late_responses...);
    visit("forwarded", sets.forwarded...);
    visit("frames_sent", sets.frames_sent...);
    visit("frames_received", sets.frames_received...);
    visit("noops_sent", sets.noops_sent...);
    visit("malformed", sets.malformed...);
    visit("connections_opened", sets.connections_opened...);
    visit("connections_closed", sets.connections_closed...);
    visit("retransmits", sets.retransmits...);
    visit("delays", sets.delays...);
    visit("passes", sets.passes...);
    visit("sleeps", sets.sleeps...);
    visit("busy_ns", sets.busy_ns...);
}

}  // namespace ulnet
