#pragma once

/// \file
/// The tables that declare every tunable.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include <ulnet/settings.hpp>

namespace ulnet::settings {

/// Which of lnetctl's YAML blocks holds a tunable.
enum class Block : std::uint8_t { none, tunables, lnd_tunables, global };

template <class Owner>
struct Tunable {
    std::string_view name;
    std::variant<unsigned Owner::*, int Owner::*, std::size_t Owner::*, bool Owner::*,
                 Idle Owner::*, std::string Owner::*>
        field;
    std::int64_t min = 0, max = 0;  ///< Of a number, or of a name's length.
    std::string_view summary;
    Block block = Block::none;
    /// The other spelling, where lnetctl and the kernel module disagree.
    std::string_view alias = {};
    /// If not empty, the only numbers that are valid.
    std::span<const std::int64_t> only = {};

    Result<> set(Owner& owner, std::string_view value) const;
    std::string get(const Owner& owner) const;
    /// Such as "8 to 255".
    std::string range() const;
    std::vector<std::string> choices() const;
};

/// `Owner` is Tunables, GlobalSettings or Limits.
template <class Owner>
std::span<const Tunable<Owner>> table();
template <>
std::span<const Tunable<Tunables>> table();
template <>
std::span<const Tunable<GlobalSettings>> table();
template <>
std::span<const Tunable<Limits>> table();

/// By either spelling. Null if there is none.
template <class Owner>
const Tunable<Owner>* find_tunable(std::string_view name) {
    for (const auto& tunable : table<Owner>()) {
        if (name == tunable.name || (!name.empty() && name == tunable.alias)) return &tunable;
    }
    return nullptr;
}

/// One that a `ko2iblnd` option can set: not the driver, which would claim every net.
inline const Tunable<Tunables>* find_module_tunable(std::string_view name) {
    return name == "driver" ? nullptr : find_tunable<Tunables>(name);
}

/// Every spelling that lnetctl or a kernel module takes: `1`, `on`, `True`, `Y`...
std::optional<bool> parse_flag(std::string_view text);

/// Every field is in range.
template <class Owner>
Result<> check_ranges(const Owner& owner) {
    Owner scratch;
    for (const auto& tunable : table<Owner>()) {
        if (auto valid = tunable.set(scratch, tunable.get(owner)); !valid) return valid;
    }
    return {};
}

}  // namespace ulnet::settings
