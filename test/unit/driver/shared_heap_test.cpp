#include "driver/shared_heap.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "driver/shared_memory.hpp"
#include "support/text.hpp"

namespace ulnet::driver {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;

Result<> accept(std::span<std::byte>) { return {}; }

bool is_filled_with(std::span<const std::byte> bytes, std::byte value) {
    return bytes.empty() || (bytes[0] == value &&
                             std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

bool lies_in(std::span<const std::byte> part, std::span<const std::byte> whole) {
    return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

/// Each buffer keeps a mark of its own, which an overlapping one would spoil.
void churn(SharedHeap& heap, unsigned seed, const SharedHeap::OnNewSegment& on_new_segment,
           const std::function<void(const Buffer&)>& check) {
    std::mt19937 random{seed};
    std::vector<Buffer> buffers(32);
    for (int round = 0; round < 1000; ++round) {
        const std::size_t slot = random() % buffers.size();
        const auto mark = static_cast<std::byte>(seed * buffers.size() + slot + 1);
        ASSERT_TRUE(is_filled_with(buffers[slot].bytes(), mark));
        const std::size_t size = random() % (std::size_t{2} << random() % 18);
        const Buffer& buffer = buffers[slot] = heap.allocate(size, on_new_segment).value();
        ASSERT_EQ(buffer.bytes().size(), size);
        ASSERT_TRUE(is_filled_with(buffer.bytes(), std::byte{0}));
        check(buffer);
        std::memset(buffer.data(), static_cast<int>(mark), size);
    }
}

TEST(SharedHeap, BuffersAreZeroedAlignedApartAndEachWithinOneSegment) {
    const auto heap = SharedHeap::create(64 * mebibyte).value();
    std::vector<std::span<std::byte>> segments;
    const auto record = [&](std::span<std::byte> segment) {
        segments.push_back(segment);
        return Result<>{};
    };
    churn(*heap, 1, record, [&](const Buffer& buffer) {
        const std::size_t alignment =
            buffer.bytes().size() >= page_size() ? page_size() : cache_line;
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % alignment, 0U);
        EXPECT_TRUE(std::any_of(segments.begin(), segments.end(),
                                [&](auto segment) { return lies_in(buffer.bytes(), segment); }));
    });
    const Buffer reserved = heap->reserve(1).value();
    for (const auto segment : segments) EXPECT_FALSE(lies_in(reserved.bytes(), segment));
}

TEST(SharedHeap, ThreadsCanShareIt) {
    const auto heap = SharedHeap::create(64 * mebibyte).value();
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 3; ++seed) {
        threads.emplace_back([&heap, seed] { churn(*heap, seed, accept, [](const Buffer&) {}); });
    }
}

TEST(SharedHeap, AFullHeapSaysSoAndFreedNeighboursMerge) {
    const auto heap = SharedHeap::create(mebibyte).value();
    ASSERT_TRUE(heap->allocate(mebibyte, accept));
    std::vector<Buffer> pieces;
    while (auto piece = heap->allocate(1024, accept)) pieces.push_back(std::move(*piece));
    EXPECT_EQ(pieces.size(), 1024U);
    for (const std::size_t size : {std::size_t{1}, ~std::size_t{0}}) {
        const Error error = heap->allocate(size, accept).error();
        EXPECT_EQ(error.code, Errc::out_of_memory);
        EXPECT_TRUE(test::contains(error.message, "heap_bytes"));
    }
    std::shuffle(pieces.begin(), pieces.end(), std::mt19937{1});
    pieces.clear();
    EXPECT_TRUE(heap->allocate(mebibyte, accept));
}

TEST(SharedHeap, ASegmentThatCannotBeRegisteredIsForgotten) {
    const auto heap = SharedHeap::create(mebibyte).value();
    const auto refuse = [](std::span<std::byte>) -> Result<> {
        return fail(Errc::memory_lock_limit, "no");
    };
    EXPECT_EQ(heap->allocate(1, refuse).error().code, Errc::memory_lock_limit);
    EXPECT_FALSE(heap->allocate(1, refuse));
    EXPECT_TRUE(heap->allocate(mebibyte, accept));
}

TEST(SharedHeap, ABufferOutlivesIt) {
    const Buffer buffer = SharedHeap::create(mebibyte).value()->allocate(100, accept).value();
    EXPECT_TRUE(is_filled_with(buffer.bytes(), std::byte{0}));
}

TEST(SharedHeap, APeerCanReadItButNeitherWriteNorResizeIt) {
    const auto heap = SharedHeap::create(mebibyte).value();
    const Buffer buffer = heap->allocate(1, accept).value();
    buffer.data()[0] = std::byte{7};
    const Mapping seen = Mapping::of(heap->fd(), PROT_READ, mebibyte, mebibyte).value();
    EXPECT_EQ(seen.bytes()[buffer.data() - heap->bytes().data()], std::byte{7});
    EXPECT_FALSE(Mapping::of(heap->fd(), PROT_READ | PROT_WRITE, mebibyte, mebibyte));
    EXPECT_NE(::mprotect(seen.bytes().data(), mebibyte, PROT_READ | PROT_WRITE), 0);
    EXPECT_NE(::ftruncate(heap->fd(), 0), 0);
}

TEST(SharedHeap, AForkedChildCannotAllocateButMayDestroyBuffers) {
    auto heap = SharedHeap::create(mebibyte).value();
    Buffer buffer = heap->allocate(1, accept).value();
    const pid_t child = ::fork();
    if (child == 0) {
        const auto another = heap->allocate(1, accept);
        buffer = {};
        heap.reset();
        ::_exit(!another && another.error().code == Errc::forked ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
}

TEST(Mapping, MemoryThatCouldShrinkOrHasTheWrongSizeIsRefused) {
    const FileDescriptor unsealed{::memfd_create("test", MFD_CLOEXEC)};
    ASSERT_EQ(::ftruncate(unsealed.get(), 4096), 0);
    EXPECT_EQ(Mapping::of(unsealed.get(), PROT_READ, 1, 4096).error().code, Errc::malformed);
    const auto file = SharedFile::create("test", 4096, SharedFile::Peers::read).value();
    EXPECT_EQ(Mapping::of(file.fd.get(), PROT_READ, 4097, 8192).error().code, Errc::malformed);
    EXPECT_EQ(Mapping::of(file.fd.get(), PROT_READ, 1, 4095).error().code, Errc::malformed);
}

}  // namespace
}  // namespace ulnet::driver
