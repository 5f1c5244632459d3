#pragma once

#include <rte_cycles.h>

#include <cstdint>

#include <ulnet/shard.hpp>

namespace ulnet::runtime {

/// The time stamp counter, in nanoseconds.
class TscClock {
public:
    Tick now() const noexcept {
        return Tick{static_cast<Tick::rep>(rte_rdtsc() * Wide{scale_} >> 32)};
    }

private:
    __extension__ using Wide = unsigned __int128;
    /// Nanoseconds for each 2^32 cycles, measured once in a process.
    static std::uint64_t measured_scale() noexcept;

    std::uint64_t scale_ = measured_scale();
};

}  // namespace ulnet::runtime
