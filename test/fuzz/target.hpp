#pragma once

/// \file
/// A fuzz target takes any bytes, and aborts if ulnet breaks a promise.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ulnet::wire {
struct Message;
}

namespace ulnet::fuzz {

using Bytes = std::vector<std::byte>;

struct Target {
    const char* name;
    void (*run)(std::span<const std::byte> input);
    std::vector<Bytes> (*seeds)();
    unsigned quick_runs;  ///< For the replay test, which should take about a second.
};

extern const Target message_target, ping_target, config_target, shm_target, node_target;
inline const Target* const targets[] = {&message_target, &ping_target, &config_target, &shm_target,
                                        &node_target};

inline void require(bool condition, std::string_view promise) {
    if (condition) return;
    std::fprintf(stderr, "broken: %.*s\n", static_cast<int>(promise.size()), promise.data());
    std::abort();
}

/// Reads a target's input as a series of choices. Past its end, all are 0.
class Input {
public:
    explicit Input(std::span<const std::byte> bytes) : rest_{bytes} {}

    bool empty() const { return rest_.empty(); }

    /// Fewer, if the input ends.
    std::span<const std::byte> bytes(std::size_t count) {
        const auto taken = rest_.first(std::min(count, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }

    template <class T>
    T take() {
        static_assert(std::is_trivially_copyable_v<T>);
        T value{};
        const auto taken = bytes(sizeof value);
        std::copy(taken.begin(), taken.end(), reinterpret_cast<std::byte*>(&value));
        return value;
    }

    unsigned below(unsigned limit) {
        return (limit <= 256 ? take<std::uint8_t>() : take<std::uint16_t>()) % limit;
    }
    bool one_in(unsigned count) { return below(count) == count - 1; }

    template <class T, std::size_t N>
    const T& pick(const T (&choices)[N]) {
        return choices[below(N)];
    }

private:
    std::span<const std::byte> rest_;
};

Bytes encoded(const wire::Message& message);

/// Seeds for a target whose input is only choices.
std::vector<Bytes> random_scripts();

}  // namespace ulnet::fuzz
