#include "wire/address.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "wire/text.hpp"

namespace ulnet::wire {
namespace {

constexpr std::uint32_t largest_octet = 255;
constexpr std::uint32_t largest_address = std::numeric_limits<std::uint32_t>::max();

std::optional<std::uint32_t> parse_up_to(std::string_view text, std::uint32_t largest) noexcept {
    // Only a whole address may be hexadecimal.
    const bool decimal = text.find_first_not_of("0123456789") == std::string_view::npos;
    if (text.starts_with('-') || (!decimal && largest != largest_address)) return std::nullopt;
    const auto value = text::parse_integer(text);
    if (!value || *value > largest) return std::nullopt;
    return static_cast<std::uint32_t>(*value);
}

/// Removes and returns what follows `mark`.
std::optional<std::string_view> take_suffix(std::string_view& text, char mark) noexcept {
    const auto at = text.rfind(mark);
    if (at == std::string_view::npos) return std::nullopt;
    const auto suffix = text.substr(at + 1);
    text = text.substr(0, at);
    return suffix;
}

/// Rewrites `192.0.2.0/23` as a range for each octet.
std::optional<std::string> cidr_as_ranges(std::string_view text) {
    const auto bits = parse_up_to(take_suffix(text, '/').value_or(""), 32);
    const auto address = parse_address(text, AddressForm::dotted);
    if (!bits || !address) return std::nullopt;
    const auto hosts = static_cast<std::uint32_t>(std::uint64_t{largest_address} >> *bits);
    std::string ranges;
    for (int shift = 24; shift >= 0; shift -= 8) {
        ranges += fmt::format("[{}-{}]{}", (*address & ~hosts) >> shift & largest_octet,
                              (*address | hosts) >> shift & largest_octet, shift > 0 ? "." : "");
    }
    return ranges;
}

}  // namespace

std::optional<std::uint32_t> parse_address(std::string_view text, AddressForm form) noexcept {
    if (form == AddressForm::number) return parse_up_to(text, largest_address);
    std::uint32_t address = 0;
    for (int shift = 0; shift <= 24; shift += 8) {
        const auto part = shift < 24 ? take_suffix(text, '.').value_or("") : text;
        const auto octet = parse_up_to(part, largest_octet);
        if (!octet) return std::nullopt;
        address |= *octet << shift;
    }
    return address;
}

std::optional<NumberSet> NumberSet::parse(std::string_view text, std::uint32_t largest) {
    NumberSet set;
    if (text == "*") {
        set.runs_.push_back({0, largest, 1});
    } else if (const auto number = parse_up_to(text, largest)) {
        set.runs_.push_back({*number, *number, 1});
    } else if (text.starts_with('[') && text.ends_with(']')) {
        for (auto run : text::split(text.substr(1, text.size() - 2), ",")) {
            const auto step = parse_up_to(take_suffix(run, '/').value_or("1"), largest_address);
            const auto last_text = take_suffix(run, '-');
            const auto first = parse_up_to(text::trim(run), largest);
            const auto last = last_text ? parse_up_to(text::trim(*last_text), largest) : first;
            if (!first || !last || !step || *first > *last || *step == 0) return std::nullopt;
            set.runs_.push_back({*first, *last, *step});
        }
    } else {
        return std::nullopt;
    }
    return set;
}

std::uint64_t NumberSet::size() const noexcept {
    std::uint64_t size = 0;
    for (const Run& run : runs_) size += std::uint64_t{run.last - run.first} / run.step + 1;
    return size;
}

bool NumberSet::contains(std::uint32_t number) const noexcept {
    return std::any_of(runs_.begin(), runs_.end(), [number](const Run& run) {
        return number >= run.first && number <= run.last && (number - run.first) % run.step == 0;
    });
}

std::vector<std::uint32_t> NumberSet::expand() const {
    std::vector<std::uint32_t> numbers;
    for (const Run& run : runs_) {
        for (std::uint64_t number = run.first; number <= run.last; number += run.step) {
            numbers.push_back(static_cast<std::uint32_t>(number));
        }
    }
    return numbers;
}

std::optional<AddressSet> AddressSet::parse(std::string_view text, AddressForm form) {
    const bool dotted = form == AddressForm::dotted;
    if (dotted && text == "*") text = "*.*.*.*";
    const auto ranges = dotted ? cidr_as_ranges(text) : std::nullopt;
    const auto parts = text::split(ranges ? *ranges : text, ".");
    if (parts.size() != (dotted ? 4 : 1)) return std::nullopt;
    AddressSet set;
    for (const auto part : parts) {
        auto numbers = NumberSet::parse(part, dotted ? largest_octet : largest_address);
        if (!numbers) return std::nullopt;
        set.parts_.push_back(std::move(*numbers));
    }
    return set;
}

std::uint64_t AddressSet::size() const noexcept {
    constexpr std::uint64_t enough = max_range_nids + 1;
    std::uint64_t size = 1;
    for (const auto& part : parts_) size = std::min(size * std::min(part.size(), enough), enough);
    return size;
}

bool AddressSet::contains(std::uint32_t address) const noexcept {
    if (parts_.size() == 1) return parts_[0].contains(address);
    for (std::size_t i = 0; i < parts_.size(); ++i) {
        if (!parts_[i].contains(address >> (24 - 8 * i) & largest_octet)) return false;
    }
    return true;
}

std::vector<std::uint32_t> AddressSet::expand() const {
    std::vector<std::uint32_t> addresses{0};
    for (const auto& part : parts_) {
        const auto numbers = part.expand();
        std::vector<std::uint32_t> longer;
        longer.reserve(addresses.size() * numbers.size());
        for (const auto prefix : addresses) {
            for (const auto number : numbers) longer.push_back(prefix << 8 | number);
        }
        addresses = std::move(longer);
    }
    return addresses;
}

}  // namespace ulnet::wire
