#include "wire/ping_info.hpp"

#include <algorithm>
#include <cassert>
#include <string>

#include <ulnet/ping.hpp>

#include "wire/bytes.hpp"

namespace ulnet::wire {
namespace {

constexpr std::uint32_t ping_magic = 0x70696e67;
constexpr std::uint32_t status_up = 0x15aac0de, status_down = 0xdeadface;
constexpr std::size_t ping_entry_size = 16;
/// The most that any release allows a node, the loopback included.
constexpr std::uint32_t max_ping_entries = 4096;

std::endian order_if(bool swapped) noexcept {
    return swapped ? foreign_order : std::endian::native;
}

std::byte* store_ping_entry(std::byte* out, Nid nid, std::uint32_t status) noexcept {
    store(out, nid.value, std::endian::native);
    store(out + 8, status, std::endian::native);
    store(out + 12, std::uint32_t{0}, std::endian::native);
    return out + ping_entry_size;
}

}  // namespace

PingInterface PingInfo::operator[](std::uint32_t index) const noexcept {
    assert(index < present);
    const std::byte* entry = entries + index * ping_entry_size;
    return {Nid{load<std::uint64_t>(entry, order_if(swapped))},
            load<std::uint32_t>(entry + 8, order_if(swapped)) == status_up};
}

std::optional<PingInfo> decode_ping_info(std::span<const std::byte> bytes) noexcept {
    if (bytes.size() < ping_info_size(0)) return std::nullopt;
    const std::byte* in = bytes.data();
    const bool swapped = load<std::uint32_t>(in, std::endian::native) != ping_magic;
    const auto u32 = [&](int at) { return load<std::uint32_t>(in + at, order_if(swapped)); };
    const std::uint32_t features = u32(4), count = u32(12);
    const Nid first{load<std::uint64_t>(in + 16, order_if(swapped))};
    if (u32(0) != ping_magic || (features & ping_ni_status) == 0 || count == 0 ||
        count > max_ping_entries || first != loopback_nid) {
        return std::nullopt;
    }
    const std::size_t room = (bytes.size() - ping_info_size(0)) / ping_entry_size;
    return PingInfo{
        .features = features,
        .pid = u32(8),
        .sequence = u32(24),
        .listed = count - 1,
        .present = static_cast<std::uint32_t>(std::min<std::size_t>(count - 1, room)),
        .entries = in + ping_info_size(0),
        .swapped = swapped,
    };
}

std::size_t encode_ping_info(std::uint32_t features, std::uint32_t sequence,
                             std::span<const PingInterface> interfaces, std::byte* out) noexcept {
    store(out, ping_magic, std::endian::native);
    store(out + 4, features, std::endian::native);
    store(out + 8, lustre_pid, std::endian::native);
    store(out + 12, static_cast<std::uint32_t>(interfaces.size() + 1), std::endian::native);
    // The loopback's status field holds the sequence number.
    out = store_ping_entry(out + 16, loopback_nid, sequence);
    for (const auto& [nid, up] : interfaces) {
        out = store_ping_entry(out, nid, up ? status_up : status_down);
    }
    return ping_info_size(interfaces.size());
}

}  // namespace ulnet::wire

namespace ulnet {

Result<PingReply> parse_ping_reply(std::span<const std::byte> bytes) {
    const auto info = wire::decode_ping_info(bytes);
    if (!info) {
        return fail(Errc::malformed, "the " + std::to_string(bytes.size()) +
                                         " bytes that the ping fetched are not LNet's ping info");
    }
    PingReply reply{
        .pid = info->pid,
        .multi_rail = (info->features & wire::ping_multi_rail) != 0,
        .discovery = (info->features & wire::ping_discovery) != 0,
        .router = (info->features & wire::ping_routing_disabled) == 0,
        .complete = info->present == info->listed,
    };
    for (std::uint32_t i = 0; i < info->present; ++i) {
        const auto [nid, up] = (*info)[i];
        reply.interfaces.push_back({nid, up});
    }
    return reply;
}

}  // namespace ulnet
