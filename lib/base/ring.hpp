#pragma once

#include <cstdlib>
#include <memory>
#include <span>
#include <type_traits>

struct rte_ring;

namespace ulnet {

/// A single-producer, single-consumer rte_ring used in place. It needs no EAL.
class RawRing {
public:
    RawRing(unsigned element_size, unsigned capacity);

protected:
    struct Run {
        void* first;
        unsigned count;
    };
    Run reserve(unsigned most) noexcept;
    Run peek(unsigned most) noexcept;

public:
    /// Each ends the `reserve` or `peek` before it, which must have offered at least `count`.
    void publish(unsigned count) noexcept;
    void consume(unsigned count) noexcept;

private:
    struct Free {
        void operator()(rte_ring* ring) const noexcept { std::free(ring); }
    };
    std::unique_ptr<rte_ring, Free> ring_;
    unsigned element_size_;
};

template <class T>
class Ring : public RawRing {
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) % 4 == 0);

public:
    explicit Ring(unsigned capacity) : RawRing{sizeof(T), capacity} {}

    /// Free slots up to the ring's end. If there are any, `publish` must follow.
    std::span<T> reserve(unsigned most) noexcept { return typed(RawRing::reserve(most)); }
    /// Elements up to the ring's end. If there are any, `consume` must follow.
    std::span<const T> peek(unsigned most) noexcept { return typed(RawRing::peek(most)); }

    bool push(const T& element) noexcept {
        const std::span<T> room = reserve(1);
        if (room.empty()) return false;
        new (room.data()) T{element};
        publish(1);
        return true;
    }

    /// Hands at most `most` elements to `take`, and returns how many.
    template <class Take>
    unsigned drain(unsigned most, Take&& take) {
        unsigned taken = 0;
        while (taken < most) {
            const std::span<const T> run = peek(most - taken);
            if (run.empty()) break;
            for (const T& element : run) take(element);
            consume(run.size());
            taken += run.size();
        }
        return taken;
    }

private:
    static std::span<T> typed(Run run) noexcept { return {static_cast<T*>(run.first), run.count}; }
};

}  // namespace ulnet
