#include "selftest/sinks.hpp"

#include <algorithm>
#include <cassert>

#include "selftest/message.hpp"

namespace ulnet::selftest {

Sinks::Sinks(std::span<std::byte> memory, std::size_t longest)
    : memory_{memory}, longest_{longest}, taken_(memory.size() / page_bytes) {
    assert(pages_for(longest) <= taken_.size());
}

void Sinks::claim(Claim& claim, std::size_t bytes, bool shared, Claims& when_granted) noexcept {
    assert(bytes != 0 && bytes <= longest_ && claim.sink.empty());
    claim.wanted = bytes;
    claim.shared = shared;
    claim.when_granted = &when_granted;
    const bool first = waiting_.empty();
    waiting_.push_back(claim);
    if (first) grant();
}

void Sinks::release(Claim& claim) noexcept {
    if (claim.wanted == 0) return;
    leave<Claim>(claim);
    if (!claim.sink.empty()) {
        if (!claim.shared) {
            mark(claim.sink, false);
        } else if (--sharers_ == 0) {
            mark(shared_, false);
        }
    }
    claim.sink = {};
    claim.wanted = 0;
    grant();
}

void Sinks::grant() noexcept {
    while (!waiting_.empty()) {
        Claim& claim = waiting_.front();
        if (claim.shared && sharers_ == 0) shared_ = take(longest_);
        const auto room = claim.shared ? shared_ : take(claim.wanted);
        if (room.empty()) return;
        sharers_ += claim.shared ? 1 : 0;
        claim.sink = room.first(claim.wanted);
        waiting_.pop_front();
        claim.when_granted->push_back(claim);
    }
}

std::span<std::byte> Sinks::take(std::size_t bytes) noexcept {
    const auto run = std::search_n(taken_.begin(), taken_.end(), pages_for(bytes), 0);
    if (run == taken_.end()) return {};
    const auto room = memory_.subspan((run - taken_.begin()) * page_bytes, bytes);
    mark(room, true);
    return room;
}

void Sinks::mark(std::span<std::byte> bytes, bool taken) noexcept {
    const std::size_t first = (bytes.data() - memory_.data()) / page_bytes;
    std::fill_n(&taken_[first], pages_for(bytes.size()), taken);
}

}  // namespace ulnet::selftest
