#pragma once

/// \file
/// A ring of entries in memory that one process writes and another only reads.
///
/// An entry starts on a cache line with an 8-byte header that is also its ready mark, so a frame
/// of up to 56 bytes crosses in one transfer. Entries never wrap: the last one of a lap runs on
/// into spare lines. Each end keeps its own cursors, and the reader trusts nothing that it reads.

#include <atomic>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include <ulnet/driver.hpp>

#include "driver/shared_memory.hpp"

namespace ulnet::driver::shm {

enum class EntryKind : std::uint8_t { frame, write };

struct EntryHeader {
    std::uint32_t mark;      ///< Odd, and two more than the previous entry's.
    std::uint16_t released;  ///< How many entries of the opposite ring are released, modulo 2^16.
    std::uint16_t length : 15;
    std::uint16_t is_write : 1;
};
static_assert(sizeof(EntryHeader) == sizeof(std::uint64_t));

constexpr std::uint32_t lines_for(std::size_t length) noexcept {
    return round_up(sizeof(EntryHeader) + length, cache_line) / cache_line;
}
inline constexpr std::uint32_t max_entry_lines = lines_for(frame_size);

/// The upper bound keeps `EntryHeader::released` unambiguous.
inline constexpr std::size_t min_ring_bytes = 2 * max_entry_lines * cache_line,
                             max_ring_bytes = 0x7fff * cache_line;

/// The part of a ring that is in use, as one end knows it.
class RingWindow {
public:
    /// Entries that have ever entered and left it.
    std::uint64_t entered() const noexcept { return entered_; }
    std::uint64_t released() const noexcept { return released_; }
    bool empty() const noexcept { return entered_ == released_; }

protected:
    /// A note is an entry's size in lines, and one flag that each end uses in its own way.
    static constexpr std::uint8_t flag = 0x80;

    RingWindow() = default;
    RingWindow(std::span<std::byte> bytes, std::uint32_t first_mark)
        : base_{bytes.data()},
          notes_(bytes.size() / cache_line, 1),
          lap_end_(notes_.size() - max_entry_lines + 1),
          mark_{first_mark | 1} {
        assert(bytes.size() >= min_ring_bytes && bytes.size() <= max_ring_bytes);
    }

    std::byte* payload_at(std::uint32_t line) const noexcept {
        return base_ + line * cache_line + sizeof(EntryHeader);
    }
    std::atomic<std::uint64_t>& header_at(std::uint32_t line) const noexcept {
        return *reinterpret_cast<std::atomic<std::uint64_t>*>(base_ + line * cache_line);
    }
    std::uint32_t after(std::uint32_t line, std::uint32_t lines) const noexcept {
        return line + lines < lap_end_ ? line + lines : 0;
    }
    /// The head may not catch up with the tail.
    bool fits(std::uint32_t lines) const noexcept {
        return head_ < tail_ ? head_ + lines < tail_ : head_ + lines < lap_end_ || tail_ != 0;
    }
    void push(std::uint32_t lines, bool flagged) noexcept {
        notes_[head_] = lines | (flagged ? flag : 0);
        head_ = after(head_, lines);
        mark_ += 2;
        ++entered_;
    }
    bool oldest_is_flagged() const noexcept { return (notes_[tail_] & flag) != 0; }
    void pop() noexcept {
        tail_ = after(tail_, notes_[tail_] & ~flag);
        ++released_;
    }

    std::byte* base_ = nullptr;
    std::vector<std::uint8_t> notes_;  ///< One for each line.
    std::uint32_t lap_end_ = 0;        ///< No entry starts at or after this line.
    std::uint32_t mark_ = 0;           ///< Of the entry at the head.
    std::uint32_t head_ = 0, tail_ = 0;

private:
    std::uint64_t entered_ = 0, released_ = 0;
};

/// Its flag marks frames, and a note of 0 marks a line that starts with old payload.
class RingWriter : public RingWindow {
public:
    /// `bytes` are zeroed and aligned to a cache line.
    RingWriter(std::span<std::byte> bytes, std::uint32_t first_mark)
        : RingWindow{bytes, first_mark} {}

    /// Where to build an entry of up to `length` bytes, or null if the ring is full.
    std::byte* open(std::size_t length) const noexcept {
        return fits(lines_for(length)) ? payload_at(head_) : nullptr;
    }

    /// Starts to take the line from the reader, who spins on it. That lasts some 50 ns, so it pays
    /// about so long before `publish`. Much earlier, and the reader has taken it back.
    void claim_next_line() const noexcept { __builtin_prefetch(payload_at(head_), 1); }

    void publish(EntryKind kind, std::uint32_t length, std::uint64_t opposite_released) noexcept {
        const std::uint32_t line = head_, lines = lines_for(length);
        assert(length <= frame_size && fits(lines));
        const EntryHeader header{mark_, static_cast<std::uint16_t>(opposite_released),
                                 static_cast<std::uint16_t>(length), kind == EntryKind::write};
        if (lines > 1) std::memset(&notes_[line + 1], 0, lines - 1);
        push(lines, kind == EntryKind::frame);
        // Old payload could pass for the next ready mark. An old header cannot, and is left alone:
        // clearing it would take a second line away from the reader.
        if (notes_[head_] == 0) header_at(head_).store(0, std::memory_order_relaxed);
        header_at(line).store(std::bit_cast<std::uint64_t>(header), std::memory_order_release);
    }

    /// Learns that the reader has released `total` entries, which may be old news. Returns how
    /// many frames that completes, or nothing if so many were never sent.
    std::optional<std::uint32_t> complete(std::uint64_t total) noexcept {
        if (total > entered()) return std::nullopt;
        std::uint32_t frames = 0;
        for (; released() < total; pop()) frames += oldest_is_flagged() ? 1 : 0;
        return frames;
    }

    /// The total that an `EntryHeader::released` stands for.
    std::uint64_t widen(std::uint16_t total) const noexcept {
        return released() + static_cast<std::int16_t>(total - released());
    }
};

struct Entry {
    const std::byte* data;
    std::uint32_t length;
    std::uint32_t line;  ///< For `RingReader::release`.
    std::uint16_t released;
    EntryKind kind;
};

/// Its flag marks entries released ahead of an older one. It never writes to the ring.
class RingReader : public RingWindow {
public:
    enum class Found : std::uint8_t { nothing, entry, malformed };

    RingReader() = default;
    RingReader(std::span<std::byte> bytes, std::uint32_t first_mark)
        : RingWindow{bytes, first_mark} {}

    bool ready() const noexcept { return next_header().mark == mark_; }

    /// An entry lies within the ring, and overlaps none that is unreleased.
    Found take(Entry& entry) noexcept {
        const EntryHeader header = next_header();
        if (header.mark != mark_) return Found::nothing;
        const std::uint32_t length = header.length, lines = lines_for(length);
        if (length == 0 || length > frame_size || !fits(lines)) return Found::malformed;
        entry = {payload_at(head_), length, head_, header.released,
                 header.is_write != 0 ? EntryKind::write : EntryKind::frame};
        push(lines, false);
        return Found::entry;
    }

    /// In any order. Returns whether `released()` has grown.
    bool release(std::uint32_t line) noexcept {
        assert(line < lap_end_ && (notes_[line] & flag) == 0);
        notes_[line] |= flag;
        if (line != tail_) return false;
        while (!empty() && oldest_is_flagged()) pop();
        return true;
    }

private:
    EntryHeader next_header() const noexcept {
        return std::bit_cast<EntryHeader>(header_at(head_).load(std::memory_order_acquire));
    }
};

}  // namespace ulnet::driver::shm
