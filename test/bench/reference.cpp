/// \file
/// What the hardware can do with no protocol in the way.
///
///     bench_reference ring|line|memcpy|memcpy-cold BYTES SECONDS CPU CPU
///
/// prints messages a second, or for `line` the nanoseconds of one cache-line transfer.

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <string>
#include <thread>

#include "timing.hpp"

namespace ulnet::bench {
namespace {

struct Setup {
    std::size_t bytes;
    Seconds length;
    unsigned cpu, other_cpu;
};

struct alignas(128) Line {
    std::atomic<std::uint64_t> value{0};
};

/// The kind of memory that `Node::allocate` gives.
std::byte* shared_memory(std::size_t bytes) {
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) die("cannot map memory");
    return static_cast<std::byte*>(std::memset(memory, 0x5a, bytes));
}

/// Keeps the compiler from merging or dropping copies.
void observe(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

/// Calls `round`, which returns how much it did, through a warm-up and then a measurement.
template <class Round>
double per_second(Seconds length, Round round) {
    double rate = 0;
    for (const Seconds phase : {length / 4, length}) {
        const Stopwatch watch;
        std::size_t done = 0;
        while (watch.elapsed() < phase) done += round();
        rate = static_cast<double>(done) / watch.elapsed().count();
    }
    return rate;
}

/// Frames of 32 records, each a 32-byte header and the payload, which is copied in and out.
template <std::size_t Bytes>
double ring_rate(const Setup& setup) {
    constexpr std::size_t frames = 32, batch = 32;
    using Payload = std::array<std::byte, Bytes>;
    struct Record {
        std::array<std::uint64_t, 4> header;
        Payload payload;
    };
    struct alignas(128) Frame {
        std::array<Record, batch> records;
    };
    static std::array<Frame, frames> ring;
    Line head, tail, stop;

    std::thread consumer{[&] {
        pin_to(setup.other_cpu);
        alignas(64) Record sink{};
        for (std::uint64_t next = 0; stop.value.load(std::memory_order_relaxed) == 0;) {
            for (const auto end = head.value.load(std::memory_order_acquire); next != end;) {
                for (const Record& record : ring[next % frames].records) {
                    sink = record;
                    observe(&sink);
                }
                tail.value.store(++next, std::memory_order_release);
            }
        }
    }};
    alignas(64) const Payload source{};
    std::uint64_t next = 0, room_until = 0;
    const double rate = per_second(setup.length, [&] {
        for (std::size_t i = 0; i < 8 * frames; ++i) {
            while (next == room_until) {
                room_until = tail.value.load(std::memory_order_acquire) + frames;
            }
            for (Record& record : ring[next % frames].records) {
                observe(&source);
                record.header = {next, Bytes, 0, 0};
                record.payload = source;
            }
            head.value.store(++next, std::memory_order_release);
        }
        return 8 * frames * batch;
    });
    stop.value = 1;
    consumer.join();
    return rate;
}

template <std::size_t... Sizes>
double ring_rate_among(const Setup& setup) {
    double rate = 0;
    if (!((setup.bytes == Sizes && (rate = ring_rate<Sizes>(setup), true)) || ...)) {
        die("the ring is not built for that size");
    }
    return rate;
}

/// Half a round trip. Each side writes a line of its own, which the other spins on.
double line_transfer_ns(const Setup& setup) {
    constexpr std::uint64_t last = ~std::uint64_t{0}, batch = 1000;
    Line ping, pong;
    std::thread echo{[&] {
        pin_to(setup.other_cpu);
        for (std::uint64_t seen = 0; seen != last;) {
            const std::uint64_t now = ping.value.load(std::memory_order_acquire);
            if (now != seen) pong.value.store(seen = now, std::memory_order_release);
        }
    }};
    std::uint64_t sent = 0;
    const double rate = per_second(setup.length, [&] {
        for (std::uint64_t i = 0; i < batch; ++i) {
            ping.value.store(++sent, std::memory_order_release);
            while (pong.value.load(std::memory_order_acquire) != sent) continue;
        }
        return batch;
    });
    ping.value = last;
    echo.join();
    return 1e9 / rate / 2;
}

/// Cold buffers are laid out as `ulnet-perf --cold` lays them out.
double memcpy_rate(const Setup& setup, bool cold) {
    const std::size_t stride = (setup.bytes + 63) / 64 * 64;
    const std::size_t slots = cold ? std::min<std::size_t>((64 << 20) / stride, 65536) : 1;
    const std::byte* source = shared_memory(slots * stride);
    std::byte* sink = shared_memory(slots * stride);
    const std::size_t batch = (std::size_t{1} << 20) / stride + 1;
    std::size_t slot = 0;
    return per_second(setup.length, [&] {
        for (std::size_t i = 0; i < batch; ++i) {
            observe(std::memcpy(sink + slot * stride, source + slot * stride, setup.bytes));
            if (++slot == slots) slot = 0;
        }
        return batch;
    });
}

double measure(const std::string& what, const Setup& setup) {
    pin_to(setup.cpu);
    if (what == "ring") return ring_rate_among<8, 16, 32, 64, 256, 1024>(setup);
    if (what == "line") return line_transfer_ns(setup);
    if (what != "memcpy" && what != "memcpy-cold") die("no such reference");
    return memcpy_rate(setup, what == "memcpy-cold");
}

}  // namespace
}  // namespace ulnet::bench

int main(int argc, char** argv) {
    using namespace ulnet::bench;
    if (argc != 6) die("usage: bench_reference ring|line|memcpy|memcpy-cold BYTES SECONDS CPU CPU");
    const Setup setup{std::stoul(argv[2]), Seconds{std::stod(argv[3])},
                      static_cast<unsigned>(std::stoul(argv[4])),
                      static_cast<unsigned>(std::stoul(argv[5]))};
    std::printf("%f\n", measure(argv[1], setup));
}
