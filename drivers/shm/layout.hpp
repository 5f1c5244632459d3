#pragma once

/// \file
/// All that two shm nodes show each other, apart from the rings and the heap.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <ulnet/driver.hpp>

#include "shm/ring.hpp"

namespace ulnet::driver::shm {

/// Processors fetch cache lines in pairs.
inline constexpr std::size_t line_pair = 2 * cache_line;

/// The start of a lane's file; its outgoing ring is the rest. The peer can only read it.
struct LaneControl {
    /// Entries of the peer's ring. Always current, but the peer seldom looks while replies carry
    /// the same news, so the line stays in our cache.
    alignas(line_pair) std::atomic<std::uint64_t> released;
    /// While this is 0, the peer rings our doorbell after each thing that it does.
    alignas(line_pair) std::atomic<std::uint32_t> watching;
    /// Once set, lent memory may change.
    std::atomic<std::uint32_t> gave_up;
};

inline constexpr std::size_t min_lane_file = sizeof(LaneControl) + min_ring_bytes,
                             max_lane_file = sizeof(LaneControl) + max_ring_bytes;

/// The payload of an `EntryKind::write`.
struct WriteRequest {
    std::uint64_t loan;  ///< An offset in the writer's heap.
    std::uint64_t address;
    std::uint32_t key;
    std::uint32_t length;
};

/// A queue's doorbell, which all of its peers write: a bit for each lane, and one for each group.
struct DoorbellPage {
    static constexpr std::uint32_t groups = 60, group_words = 8;
    static constexpr std::uint32_t group_slots = 64 * group_words, slots = groups * group_slots;

    alignas(line_pair) std::atomic<std::uint64_t> rung_groups;
    /// 0 while the queue is awake, and a new number each time that it sleeps.
    std::atomic<std::uint64_t> nap;
    alignas(line_pair) std::array<std::atomic<std::uint64_t>, groups * group_words> rung_slots;
};
static_assert(sizeof(DoorbellPage) <= 4096);

/// A message on a connection's socket: `connect`, then `reject`, or `accept` and `ready`.
struct Greeting {
    /// "ulshm", and the version of everything in this file and of the ring.
    static constexpr std::uint64_t current_format = 0x756c73686d000001;
    enum class Kind : std::uint32_t { connect, accept, reject, ready };
    /// The descriptors that come with `connect` and `accept`.
    enum File : std::uint8_t { lane_file, doorbell_file, wake_file, heap_file, file_count };

    std::uint64_t format = current_format;
    Kind kind = Kind::connect;
    std::uint32_t slot = 0;  ///< The lane's bit in the doorbell.
    /// Random, so that bytes left beyond the end of a frame cannot be made to look like a header.
    std::uint32_t first_mark = 0;
    std::array<std::byte, accept_room> private_data{};
};

}  // namespace ulnet::driver::shm
