#include "selftest/workload.hpp"

#include <fmt/format.h>

#include <cstring>

#include "selftest/message.hpp"

namespace ulnet::selftest {

namespace {

constexpr std::uint64_t pattern_word = 0xeeb0eeb1eeb2eeb3;
constexpr std::uint64_t poison_word = 0xbeefbeefbeefbeef;
constexpr std::size_t word_bytes = sizeof pattern_word;

constexpr bool safe_length(std::uint64_t length) noexcept {
    return length != 0 && length <= max_payload && length % word_bytes == 0;
}

/// Doubles what is filled, so that the C library's wide copies do the work.
void fill_words(std::span<std::byte> bytes, std::uint64_t word) noexcept {
    std::memcpy(bytes.data(), &word, word_bytes);
    for (std::size_t done = word_bytes; done < bytes.size();) {
        const std::size_t step = std::min({done, bytes.size() - done, page_bytes});
        std::memcpy(&bytes[done], bytes.data(), step);
        done += step;
    }
}

}  // namespace

std::optional<Workload> bulk_workload(std::uint32_t operation, std::uint64_t length,
                                      std::uint32_t check) noexcept {
    if ((operation != wire_read && operation != wire_write) || !safe_length(length) ||
        check < static_cast<std::uint32_t>(Check::none) ||
        check > static_cast<std::uint32_t>(Check::full)) {
        return std::nullopt;
    }
    return Workload{static_cast<Operation>(operation), static_cast<std::uint32_t>(length),
                    static_cast<Check>(check)};
}

Result<> validate(const Workload& workload, unsigned concurrency) {
    if (concurrency == 0 || concurrency > max_concurrency) {
        return fail(Errc::invalid_argument,
                    fmt::format("selftest keeps 1 to {} RPCs in flight to a server, not {}",
                                max_concurrency, concurrency));
    }
    if (workload.operation == Operation::ping) return {};
    if (!safe_length(workload.length)) {
        return fail(Errc::invalid_argument,
                    fmt::format("a selftest transfer of {} bytes could crash a Lustre kernel: use "
                                "a multiple of {} from {} to {}",
                                workload.length, word_bytes, word_bytes, max_payload));
    }
    if (!bulk_workload(static_cast<std::uint32_t>(workload.operation), workload.length,
                       static_cast<std::uint32_t>(workload.check))) {
        return fail(
            Errc::invalid_argument,
            "a selftest operation is ping, read or write, and a check none, simple or full");
    }
    return {};
}

Result<> validate_timeout(std::chrono::milliseconds timeout) {
    if (timeout.count() > 0 && timeout <= std::chrono::hours{24}) return {};
    return fail(Errc::invalid_argument,
                fmt::format("a selftest time-out is 1 ms to 24 hours, not {} ms", timeout.count()));
}

Result<Buffer> allocate_pattern(Node& node, std::size_t bytes) {
    auto buffer = node.allocate(bytes);
    if (buffer) fill_words(buffer->bytes().first(bytes), pattern_word);
    return buffer;
}

void poison(std::span<std::byte> sink, Check check) noexcept {
    if (check == Check::full) fill_words(sink, poison_word);
    if (check != Check::simple) return;
    fill_words(sink.first(word_bytes), poison_word);
    fill_words(sink.last(word_bytes), poison_word);
}

bool holds_pattern(std::span<const std::byte> sink, Check check, bool swapped) noexcept {
    if (check == Check::none) return true;
    if (load<std::uint64_t>(sink.data(), swapped) != pattern_word) return false;
    // A kernel marks both ends of each of its pages, but only it knows where those lie.
    if (check == Check::simple) {
        return load<std::uint64_t>(sink.last(word_bytes).data(), swapped) == pattern_word;
    }
    // Every word equals the one before it.
    return std::memcmp(sink.data(), sink.data() + word_bytes, sink.size() - word_bytes) == 0;
}

}  // namespace ulnet::selftest
