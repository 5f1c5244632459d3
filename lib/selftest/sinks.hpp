#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include <ulnet/selftest.hpp>

#include "base/list.hpp"

namespace ulnet::selftest {

/// A wish for memory to receive into.
struct Claim : Hook<Claim> {
    std::size_t wanted = 0;
    /// Data that nobody reads can land on top of other such data.
    bool shared = false;
    List<Claim, Claim>* when_granted = nullptr;
    std::span<std::byte> sink;  ///< Empty until it is granted.
};

using Claims = List<Claim, Claim>;

/// Lends out one shard's registered memory in pages, first come first served.
class Sinks {
public:
    /// No claim may be longer than `longest`, which must fit in `memory`.
    Sinks(std::span<std::byte> memory, std::size_t longest);

    /// The claim joins `when_granted`, now or as soon as there is room.
    void claim(Claim& claim, std::size_t bytes, bool shared, Claims& when_granted) noexcept;
    /// Gives the memory back, or stops waiting for it. Harmless if it has neither.
    void release(Claim& claim) noexcept;

private:
    void grant() noexcept;
    std::span<std::byte> take(std::size_t bytes) noexcept;
    void mark(std::span<std::byte> bytes, bool taken) noexcept;

    std::span<std::byte> memory_;
    std::size_t longest_;
    std::vector<std::uint8_t> taken_;  ///< For each page.
    Claims waiting_;
    std::span<std::byte> shared_;
    unsigned sharers_ = 0;
};

}  // namespace ulnet::selftest
