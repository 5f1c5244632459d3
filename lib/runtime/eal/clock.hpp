#pragma once

#include <rte_cycles.h>

#include <cstdint>

#include <ulnet/shard.hpp>

namespace ulnet::runtime {

/// The time stamp counter, in nanoseconds. Make it once EAL has measured the counter's rate.
class TscClock {
public:
    Tick now() const noexcept {
        return Tick{static_cast<Tick::rep>(rte_rdtsc() * Wide{scale_} >> 32)};
    }

private:
    __extension__ using Wide = unsigned __int128;
    std::uint64_t scale_ = (std::uint64_t{NS_PER_S} << 32) / rte_get_tsc_hz();
};

}  // namespace ulnet::runtime
