#pragma once

/// \file
/// The part of a NID before the `@`, and sets of them such as `192.0.2.[2-8/2,11]`.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>

namespace ulnet::wire {

enum class AddressForm : std::uint8_t { dotted, number };

AddressForm address_form(Net net) noexcept;
std::optional<std::uint32_t> parse_address(std::string_view text, AddressForm form) noexcept;

/// A number, `*`, or a list such as `[2-8/2,11]`.
class NumberSet {
public:
    static std::optional<NumberSet> parse(std::string_view text, std::uint32_t largest);

    /// Numbers that are listed twice count twice.
    std::uint64_t size() const noexcept;
    bool contains(std::uint32_t number) const noexcept;
    std::vector<std::uint32_t> expand() const;

private:
    struct Run {
        std::uint32_t first, last, step;
    };
    std::vector<Run> runs_;
};

/// One NumberSet for a numeric address, or four for a dotted one, which may also be in CIDR form.
class AddressSet {
public:
    static std::optional<AddressSet> parse(std::string_view text, AddressForm form);

    /// Stops counting a little past `max_range_nids`.
    std::uint64_t size() const noexcept;
    bool contains(std::uint32_t address) const noexcept;
    std::vector<std::uint32_t> expand() const;

private:
    std::vector<NumberSet> parts_;
};

}  // namespace ulnet::wire
