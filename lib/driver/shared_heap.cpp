#include "driver/shared_heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include <fmt/core.h>

#include "driver/shared_memory.hpp"

namespace ulnet::driver {
namespace {

// Segments start small, because registering one counts against the locked-memory limit.
constexpr std::size_t first_segment = std::size_t{128} << 10, full_segment = std::size_t{2} << 20;

/// Best-fit allocation of offsets. Neighbours merge, except across a wall.
class FreeRanges {
public:
    void add_wall(std::size_t offset) { walls_.insert(offset); }

    std::optional<std::size_t> take(std::size_t size, std::size_t alignment) {
        for (auto range = by_size_.lower_bound({size, 0}); range != by_size_.end(); ++range) {
            const std::size_t begin = range->second, end = begin + range->first;
            const std::size_t start = round_up(begin, alignment);
            if (start + size > end) continue;
            erase(begin);
            insert(begin, start - begin);
            insert(start + size, end - start - size);
            return start;
        }
        return std::nullopt;
    }

    void give(std::size_t offset, std::size_t size) {
        if (size == 0) return;
        if (by_offset_.contains(offset + size) && !walls_.contains(offset + size)) {
            size += erase(offset + size);
        }
        const auto after = by_offset_.lower_bound(offset);
        if (after != by_offset_.begin() && !walls_.contains(offset)) {
            const auto [start, length] = *std::prev(after);
            if (start + length == offset) {
                offset = start;
                size += erase(start);
            }
        }
        insert(offset, size);
    }

private:
    void insert(std::size_t offset, std::size_t size) {
        if (size == 0) return;
        by_offset_.emplace(offset, size);
        by_size_.emplace(size, offset);
    }

    std::size_t erase(std::size_t offset) {
        const std::size_t size = by_offset_.extract(offset).mapped();
        by_size_.erase({size, offset});
        return size;
    }

    std::map<std::size_t, std::size_t> by_offset_;
    std::set<std::pair<std::size_t, std::size_t>> by_size_;
    std::set<std::size_t> walls_;
};

tl::unexpected<Error> heap_is_full(std::size_t wanted, std::size_t capacity) {
    return fail(Errc::out_of_memory,
                fmt::format("the buffer heap of {} bytes has no room for {} more; free some "
                            "buffers, or raise Limits::heap_bytes",
                            capacity, wanted));
}

}  // namespace

struct SharedHeap::Arena {
    FreeRanges free;
    std::size_t size = 0;
};

struct SharedHeap::State {
    SharedFile file;
    std::mutex mutex;
    FreeRanges untouched;  ///< In no segment.
    Arena reserved, allocated;
};

Result<std::unique_ptr<SharedHeap>> SharedHeap::create(std::size_t bytes) {
    if (bytes < page_size()) {
        return fail(Errc::invalid_argument, "Limits::heap_bytes must be at least one page");
    }
    bytes -= bytes % page_size();
    auto file = SharedFile::create("ulnet-heap", bytes, SharedFile::Peers::read);
    if (!file) return fail(file.error());
    // Only advice: a kernel without transparent huge pages refuses it.
    ::madvise(file->mapping.bytes().data(), bytes, MADV_HUGEPAGE);

    auto state = std::make_shared<State>();
    state->file = std::move(*file);
    state->untouched.give(0, bytes);
    return std::unique_ptr<SharedHeap>{new SharedHeap{std::move(state)}};
}

std::span<std::byte> SharedHeap::bytes() const noexcept { return state_->file.mapping.bytes(); }

int SharedHeap::fd() const noexcept { return state_->file.fd.get(); }

Result<Buffer> SharedHeap::reserve(std::size_t bytes) {
    return allocate_in(state_->reserved, bytes, [](std::span<std::byte>) { return Result<>{}; });
}

Result<Buffer> SharedHeap::allocate(std::size_t bytes, const OnNewSegment& on_new_segment) {
    return allocate_in(state_->allocated, bytes, on_new_segment);
}

Result<Buffer> SharedHeap::allocate_in(Arena& arena, std::size_t bytes,
                                       const OnNewSegment& on_new_segment) {
    if (state_->file.mapping.inherited()) {
        return fail(Errc::forked, "the buffer heap belongs to this process's parent");
    }
    if (bytes > this->bytes().size()) return heap_is_full(bytes, this->bytes().size());
    const std::size_t size = round_up(std::max<std::size_t>(bytes, 1), cache_line);

    std::unique_lock lock{state_->mutex};
    const auto found = arena.free.take(size, size >= page_size() ? page_size() : cache_line);
    lock.unlock();
    const auto offset = found ? Result<std::size_t>{*found} : grow(arena, size, on_new_segment);
    if (!offset) return fail(offset.error());

    // This also faults the pages in, which keeps that off the datapath.
    std::byte* data = this->bytes().data() + *offset;
    std::memset(data, 0, size);
    const auto give_back = [state = state_, &arena, start = *offset, size](void*) {
        // In a child, the lock may be held by a thread that does not exist there.
        if (state->file.mapping.inherited()) return;
        const std::lock_guard guard{state->mutex};
        arena.free.give(start, size);
    };
    return Buffer{{data, bytes}, std::shared_ptr<void>{data, give_back}};
}

/// Adds a segment to the arena, and returns its first `bytes` as taken.
Result<std::size_t> SharedHeap::grow(Arena& arena, std::size_t bytes,
                                     const OnNewSegment& on_new_segment) {
    std::unique_lock lock{state_->mutex};
    const std::size_t least = round_up(bytes, page_size());
    const std::size_t step = std::clamp(arena.size, first_segment, full_segment);
    std::size_t size = least > step / 2 ? least : step;
    auto offset = state_->untouched.take(size, page_size());
    if (!offset) {
        size = least;
        offset = state_->untouched.take(size, page_size());
    }
    if (!offset) return heap_is_full(bytes, this->bytes().size());
    lock.unlock();

    auto ready = state_->file.populate(*offset, size);
    if (ready) ready = on_new_segment(this->bytes().subspan(*offset, size));

    lock.lock();
    if (!ready) {
        state_->untouched.give(*offset, size);
        return fail(ready.error());
    }
    arena.size += size;
    arena.free.add_wall(*offset);
    arena.free.give(*offset + bytes, size - bytes);
    return *offset;
}

}  // namespace ulnet::driver
