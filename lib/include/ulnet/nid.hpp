#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/error.hpp>

namespace ulnet {

/// LNet's network types. Others can be named and compared, but not served.
enum class NetType : std::uint8_t {
    tcp = 2,
    o2ib = 5,
    lo = 9,
    shm = 0x73,  ///< Private to ulnet: never shown to a stock peer.
};

/// A network, such as `o2ib1`.
struct Net {
    std::uint32_t value = 0;

    static constexpr Net of(NetType type, std::uint16_t number = 0) noexcept {
        return {static_cast<std::uint32_t>(type) << 16 | number};
    }
    constexpr NetType type() const noexcept { return static_cast<NetType>(value >> 16); }
    constexpr std::uint16_t number() const noexcept { return static_cast<std::uint16_t>(value); }
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted <=>.
    friend constexpr auto operator<=>(const Net&, const Net&) = default;
};

/// An interface's address on a network, such as `192.0.2.1@o2ib` or `1@shm`.
struct Nid {
    std::uint64_t value = ~std::uint64_t{0};

    static constexpr Nid of(Net net, std::uint32_t address) noexcept {
        return {std::uint64_t{net.value} << 32 | address};
    }
    constexpr Net net() const noexcept { return {static_cast<std::uint32_t>(value >> 32)}; }
    /// For IPv4, in host order.
    constexpr std::uint32_t address() const noexcept { return static_cast<std::uint32_t>(value); }
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads a defaulted <=>.
    friend constexpr auto operator<=>(const Nid&, const Nid&) = default;
};

inline constexpr Nid any_nid{};
inline constexpr Nid loopback_nid = Nid::of(Net::of(NetType::lo), 0);

/// The process id of every Lustre node, and of ulnet.
inline constexpr std::uint32_t lustre_pid = 12345;
inline constexpr std::uint32_t any_pid = 0xffffffff;

ULNET_API Result<Net> parse_net(std::string_view text);
/// As in LNet, an address without `@net` is on `tcp`.
ULNET_API Result<Nid> parse_nid(std::string_view text);
/// Expands a list of NIDs and ranges, such as `192.0.2.[2-8/2,11]@o2ib 3@shm`. More than
/// `max_range_nids` are refused before any is made.
ULNET_API Result<std::vector<Nid>> parse_nids(std::string_view text);
inline constexpr std::size_t max_range_nids = 1'000'000;

ULNET_API std::string to_string(Net net);
ULNET_API std::string to_string(Nid nid);

/// A NID's text, made without allocating.
class ULNET_API NidText {
public:
    explicit NidText(Nid nid) noexcept;
    const char* c_str() const noexcept { return text_; }

private:
    char text_[40];
};

}  // namespace ulnet

template <>
struct std::hash<ulnet::Nid> {
    std::size_t operator()(ulnet::Nid nid) const noexcept { return nid.value; }
};
