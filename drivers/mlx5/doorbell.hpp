#pragma once

#include <rte_atomic.h>
#include <rte_byteorder.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ulnet::driver::mlx5 {

/// A send ring is made of these, and a WQE starts at one.
inline constexpr std::uint32_t block_size = 64;

/// Tells the adapter, through a record in host memory, how far a ring has been filled.
inline void publish(volatile rte_be32_t* record, std::uint32_t value) noexcept {
    rte_io_wmb();
    *record = rte_cpu_to_be_32(value);
}

/// A write-combining register of the adapter, shared by the QPs of one thread domain.
class Doorbell {
public:
    Doorbell() = default;
    /// The register has two halves of `half_size` bytes, or no BlueFlame if that is 0.
    Doorbell(void* address, std::uint32_t half_size) noexcept
        : address_{static_cast<std::byte*>(address)}, half_size_{half_size} {}

    const void* address() const noexcept { return address_; }
    std::uint32_t blueflame_size() const noexcept { return half_size_; }

    /// Names the last WQE. The adapter fetches everything up to it.
    void ring(const std::byte* wqe) noexcept {
        store<std::uint64_t>(begin(), wqe);
        end();
    }

    /// Hands over a whole WQE, which saves the adapter a fetch. `next_block` gives its blocks.
    template <class NextBlock>
    void blueflame(std::uint32_t size, NextBlock next_block) noexcept {
        using Vector = std::uint64_t __attribute__((vector_size(16)));
        std::byte* to = begin();
        const std::byte* const last = to + size;
        do {
            // The stores must ascend, which memcpy does not promise.
            const std::byte* block = next_block();
#pragma GCC unroll 4
            for (std::size_t at = 0; at < block_size; at += sizeof(Vector))
                store<Vector>(to + at, block + at);
        } while ((to += block_size) != last);
        end();
    }

private:
    template <class Word>
    static void store(std::byte* to, const std::byte* from) noexcept {
        Word word;
        std::memcpy(&word, from, sizeof word);
        *reinterpret_cast<volatile Word*>(to) = word;
    }

    std::byte* begin() const noexcept {
        rte_wmb();  // The record must be visible first, and this memory is not ordered with it.
        return address_ + offset_;
    }

    void end() noexcept {
        rte_wmb();  // Empties the write-combining buffer.
        offset_ ^= half_size_;
    }

    std::byte* address_ = nullptr;
    std::uint32_t half_size_ = 0;
    std::size_t offset_ = 0;
};

}  // namespace ulnet::driver::mlx5
