#include "sim/world/pattern.hpp"

#include <cstring>

namespace ulnet::sim {
namespace {

constexpr std::size_t word_size = sizeof(std::uint64_t);
constexpr std::uint64_t stride = 0x9e3779b97f4a7c15;

std::uint64_t first_word(std::uint64_t seed) { return (seed + 1) * 0xbf58476d1ce4e5b9; }

}  // namespace

std::span<std::byte> fill(std::span<std::byte> bytes, std::uint64_t seed) {
    std::uint64_t word = first_word(seed);
    std::size_t at = 0;
    for (; at + word_size <= bytes.size(); at += word_size, word += stride) {
        std::memcpy(&bytes[at], &word, word_size);
    }
    if (at < bytes.size()) std::memcpy(&bytes[at], &word, bytes.size() - at);
    return bytes;
}

bool holds_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
    std::uint64_t word = first_word(seed);
    std::size_t at = 0;
    for (; at + word_size <= bytes.size(); at += word_size, word += stride) {
        std::uint64_t found;
        std::memcpy(&found, &bytes[at], word_size);
        if (found != word) return false;
    }
    return at == bytes.size() || std::memcmp(&bytes[at], &word, bytes.size() - at) == 0;
}

}  // namespace ulnet::sim
