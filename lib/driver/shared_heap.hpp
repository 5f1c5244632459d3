#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include <ulnet/driver.hpp>

namespace ulnet::driver {

/// The node's buffer heap. It grows in segments, which keep their pages until the heap and all of
/// its buffers have gone. A buffer lies within one segment, and starts out zeroed. It is aligned
/// to a cache line, or to a page if it is that large.
///
/// Thread-safe. A buffer may outlive this object, and may be destroyed in a forked child.
class SharedHeap final : public Heap {
public:
    /// Called with no lock held, before any of the segment is used. If it fails, so does the
    /// allocation, and the segment is forgotten.
    using OnNewSegment = std::function<Result<>(std::span<std::byte> segment)>;

    /// `bytes` is address space, and costs nothing until it is used.
    static Result<std::unique_ptr<SharedHeap>> create(std::size_t bytes);

    std::span<std::byte> bytes() const noexcept override;
    int fd() const noexcept override;
    /// Its segments are apart from those of `allocate`, and nobody is told of them.
    Result<Buffer> reserve(std::size_t bytes) override;
    Result<Buffer> allocate(std::size_t bytes, const OnNewSegment& on_new_segment);

private:
    struct Arena;
    struct State;
    explicit SharedHeap(std::shared_ptr<State> state) : state_{std::move(state)} {}

    Result<Buffer> allocate_in(Arena& arena, std::size_t bytes, const OnNewSegment& on_new_segment);
    Result<std::size_t> grow(Arena& arena, std::size_t bytes, const OnNewSegment& on_new_segment);

    std::shared_ptr<State> state_;
};

}  // namespace ulnet::driver
