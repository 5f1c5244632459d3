#include "common/units.hpp"

#include <array>
#include <cctype>
#include <charconv>
#include <optional>
#include <span>

#include <fmt/core.h>

namespace ulnet::app {
namespace {

std::optional<std::uint64_t> multiplier_of(std::string_view suffix, std::uint64_t base) {
    if (suffix.empty()) return 1;
    const std::size_t power = std::string_view{"KMG"}.find(
        static_cast<char>(std::toupper(static_cast<unsigned char>(suffix.front()))));
    if (power == std::string_view::npos) return std::nullopt;
    if (suffix.size() > 1 && (base != 1024 || suffix.substr(1) != "iB")) return std::nullopt;
    return std::array{base, base * base, base * base * base}[power];
}

Result<std::uint64_t> parse_scaled(std::string_view what, std::string_view text,
                                   std::uint64_t least, std::uint64_t most, std::uint64_t base) {
    std::uint64_t number = 0;
    const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
    const auto multiplier = multiplier_of(text.substr(parsed.ptr - text.data()), base);
    if (parsed.ec != std::errc{} || !multiplier || number > most / *multiplier ||
        number * *multiplier < least) {
        return fail(
            Errc::invalid_argument,
            fmt::format(
                "{} must be a whole number from {} to {}, not '{}'{}", what, least, most, text,
                parsed.ec == std::errc{} && !multiplier ? "; it may end in K, M or G" : ""));
    }
    return number * *multiplier;
}

std::string three_figures(double value, std::span<const char* const> steps, std::string_view unit) {
    std::size_t step = 0;
    for (; value >= 999.5 && step + 1 < steps.size(); ++step) value /= 1000;
    const bool whole = step == 0 && value == static_cast<double>(static_cast<int>(value));
    const int decimals = whole || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    const std::string suffix = fmt::format("{}{}", steps[step], unit);
    return fmt::format("{:.{}f}{}{}", value, decimals, suffix.empty() ? "" : " ", suffix);
}

}  // namespace

Result<std::uint64_t> parse_size(std::string_view what, std::string_view text, std::uint64_t least,
                                 std::uint64_t most) {
    return parse_scaled(what, text, least, most, 1024);
}

Result<std::uint64_t> parse_count(std::string_view what, std::string_view text, std::uint64_t least,
                                  std::uint64_t most) {
    return parse_scaled(what, text, least, most, 1000);
}

Result<std::chrono::nanoseconds> parse_seconds(std::string_view what, std::string_view text,
                                               double least, double most) {
    double seconds = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, seconds);
    if (parsed.ec != std::errc{} || parsed.ptr != end || !(seconds >= least && seconds <= most)) {
        return fail(Errc::invalid_argument,
                    fmt::format("{} must be a number of seconds from {} to {}, not '{}'", what,
                                least, most, text));
    }
    return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>{seconds});
}

std::string format_size(std::uint64_t bytes) {
    static constexpr std::array suffixes{"", "K", "M", "G"};
    std::size_t step = 0;
    for (; bytes != 0 && bytes % 1024 == 0 && step + 1 < suffixes.size(); ++step) bytes /= 1024;
    return fmt::format("{}{}", bytes, suffixes[step]);
}

std::string format_scaled(double value, std::string_view unit) {
    return three_figures(value, std::array{"", "k", "M", "G", "T"}, unit);
}

std::string format_time(double nanoseconds) {
    return three_figures(nanoseconds, std::array{"n", "u", "m", ""}, "s");
}

}  // namespace ulnet::app
