#include "traffic/channel.hpp"

#include "traffic/slots.hpp"

namespace ulnet::traffic {
namespace {

const char* advice_for(Errc code) noexcept {
    switch (code) {
        case Errc::no_listener:
            return "; check the NID, and that 'ulnet-perf serve' runs there";
        case Errc::no_route:
            return "; give --ni an interface on that net";
        case Errc::timed_out:
            return "; the peer has stopped, or needs a longer --timeout";
        default:
            return "";
    }
}

}  // namespace

Channel::Channel(const Address& address, Meter& meter) noexcept
    : meter_{meter},
      peer_{address.peer},
      in_bits_{match_bits_for(address.token, address.in)},
      out_bits_{match_bits_for(address.token, address.out)},
      timeout_ms_{static_cast<std::uint32_t>(address.timeout / std::chrono::milliseconds{1})} {}

void Channel::close() noexcept {
    if (std::exchange(closed_, true)) return;
    entry_.unlink();
    entry_.detach();
}

void Channel::listen(std::span<std::byte> buffer, Access access) noexcept {
    auto entry = lane_->queue.attach({.portal = session_portal,
                                      .match_bits = in_bits_,
                                      .buffer = buffer,
                                      .access = access,
                                      .manage_remote = true,
                                      .user = tag()});
    if (!entry) {
        return fault(entry.error(), "cannot attach a match entry: {}", describe(entry.error()));
    }
    entry_ = std::move(*entry);
    attached_ = true;
}

void Channel::inspect(const Event& event, std::span<const std::byte> payload,
                      std::uint64_t message) noexcept {
    if (event.length != payload.size()) {
        fault(Errc::malformed, "message {} has {} bytes instead of {}", message, event.length,
              payload.size());
    } else if (const auto position = find_damage(payload, in_bits_, message)) {
        fault(Errc::malformed, "message {} of {} bytes has a wrong byte at position {}", message,
              payload.size(), *position);
    }
}

void Channel::fill(std::span<std::byte> payload, std::uint64_t message) const noexcept {
    write_pattern(payload, out_bits_, message);
}

void Channel::note_failure(Errc code) noexcept {
    if (closed_ && code == Errc::cancelled) return;
    fault(code, "{}{}", describe(code), advice_for(code));
}

}  // namespace ulnet::traffic
