#include "settings/tunables.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <type_traits>

#include "wire/text.hpp"

namespace ulnet::settings {
namespace {

constexpr std::int64_t day = 86'400, million = 1'000'000;
constexpr std::int64_t ib_mtus[] = {0, 256, 512, 1024, 2048, 4096};

// clang-format off
constexpr Tunable<Tunables> interface_table[] = {
    {"peer_credits", &Tunables::peer_credits, 8, 255,
     "queue depth asked for, and the most accepted", Block::tunables},
    {"credits", &Tunables::credits, 1, million,
     "the interface's weight when Multi-Rail compares loads", Block::tunables},
    {"peer_credits_hiw", &Tunables::peer_credits_hiw, 0, 255,
     "credits owed that force a NOOP; 0 is half of the depth", Block::lnd_tunables,
     "peercredits_hiw"},
    {"concurrent_sends", &Tunables::concurrent_sends, 0, 510,
     "uncompleted sends on a connection; 0 is its depth", Block::lnd_tunables},
    {"conns_per_peer", &Tunables::conns_per_peer, 1, 127,
     "connections opened to each peer", Block::lnd_tunables},
    {"tos", &Tunables::tos, -1, 255,
     "type of service; -1 leaves it unset", Block::lnd_tunables},
    {"timeout", &Tunables::timeout, 1, day,
     "seconds that a connection's work may take before it is closed"},
    {"keepalive", &Tunables::keepalive, 0, day,
     "seconds of silence before a NOOP is sent; 0 is never"},
    {"max_retransmits", &Tunables::max_retransmits, 0, million,
     "tries for a shared resource before waiting to be woken"},
    {"service", &Tunables::service, 1, 65535,
     "the port to listen on and to dial"},
    {"retry_count", &Tunables::retry_count, 0, 7,
     "the device's retransmissions when no acknowledgement comes"},
    {"rnr_retry_count", &Tunables::rnr_retry_count, 0, 7,
     "the device's retransmissions when the receiver is not ready; 7 is endless"},
    {"ib_mtu", &Tunables::ib_mtu, 0, 4096,
     "MTU in bytes; 0 is the path's", Block::none, {}, ib_mtus},
    {"use_privileged_port", &Tunables::use_privileged_port, 0, 1,
     "dial from a port below 1024 where that is allowed"},
    {"require_privileged_port", &Tunables::require_privileged_port, 0, 1,
     "reject peers that dial from port 1024 or above"},
    {"extensions", &Tunables::extensions, 0, 1,
     "agree on packing with other ulnet nodes; off behaves exactly as a kernel does"},
    {"driver", &Tunables::driver, 0, 32,
     "the driver to use; empty chooses from the net and the device"},
    {"domain", &Tunables::domain, 0, 64,
     "shm only: nodes meet only those of the same domain"},
};

constexpr Tunable<GlobalSettings> global_table[] = {
    {"numa_range", &GlobalSettings::numa_range, 0, 0xffffffff,
     "NUMA distances below this count as equal", Block::global, "lnet_numa_range"},
    {"discovery", &GlobalSettings::discovery, 0, 1,
     "learn peers' other NIDs, and tell them this node's", Block::global},
    {"drop_asym_route", &GlobalSettings::drop_asym_route, 0, 1,
     "drop messages from a gateway that has no route back", Block::global, "lnet_drop_asym_route"},
    {"retry_count", &GlobalSettings::retry_count, 0, 255,
     "other paths tried for a message that never left", Block::global, "lnet_retry_count"},
    {"transaction_timeout", &GlobalSettings::transaction_timeout, 1, day,
     "seconds until the deadline of an operation that names none", Block::global,
     "lnet_transaction_timeout"},
    {"health_sensitivity", &GlobalSettings::health_sensitivity, 0, 1000,
     "health that a failure costs, out of 1000; 0 ignores failures", Block::global,
     "lnet_health_sensitivity"},
    {"recovery_interval", &GlobalSettings::recovery_interval, 1, day,
     "seconds before the first ping of an unhealthy path", Block::global,
     "lnet_recovery_interval"},
    {"max_recovery_ping_interval", &GlobalSettings::max_recovery_ping_interval, 1, day,
     "most seconds between pings of an unhealthy path", Block::global,
     "lnet_max_recovery_ping_interval"},
    {"avoid_asym_router_failure", &GlobalSettings::avoid_asym_router_failure, 0, 1,
     "a route is down while its gateway is down on the remote net"},
    {"alive_router_check_interval", &GlobalSettings::alive_router_check_interval, 1, day,
     "seconds between pings of each gateway", Block::none, "live_router_check_interval"},
    {"router_ping_timeout", &GlobalSettings::router_ping_timeout, 1, day,
     "seconds that a gateway has to answer"},
    {"idle", &GlobalSettings::idle, 0, 1,
     "what a shard does when it has had no work for a short while"},
};

constexpr Tunable<Limits> limit_table[] = {
    {"operations", &Limits::operations, 1, 1 << 22,
     "a shard's own operations under way; as many again serve peers' requests"},
    {"entries", &Limits::entries, 1, 1 << 24, "a shard's match entries"},
    {"queues", &Limits::queues, 1, 4096, "a shard's queues"},
    {"lazy_blocks", &Limits::lazy_blocks, 1, 1 << 20,
     "a shard's 4 KiB blocks for messages that wait on lazy portals"},
    {"peers", &Limits::peers, 1, 1 << 20, "peer records; past this, idle ones are forgotten"},
    {"heap_bytes", &Limits::heap_bytes, 1 << 20, std::int64_t{1} << 44,
     "address space for allocated buffers"},
};
// clang-format on

template <class Value, class Owner>
bool is_of_type(const Tunable<Owner>& tunable) {
    return std::holds_alternative<Value Owner::*>(tunable.field);
}

template <class Value, class Owner>
std::optional<Value> parse_value(const Tunable<Owner>& tunable, std::string_view text) {
    if constexpr (std::is_same_v<Value, bool>) {
        return parse_flag(text);
    } else if constexpr (std::is_same_v<Value, Idle>) {
        if (text == "sleep") return Idle::sleep;
        if (text == "poll") return Idle::poll;
    } else if constexpr (std::is_same_v<Value, std::string>) {
        // These end up in socket names and command lines, where other characters mean something.
        if (std::ssize(text) <= tunable.max && text::is_plain_name(text)) return std::string{text};
    } else {
        const auto number = text::parse_integer(text);
        const auto only = tunable.only;
        if (number && *number >= tunable.min && *number <= tunable.max &&
            (only.empty() || std::find(only.begin(), only.end(), *number) != only.end())) {
            return static_cast<Value>(*number);
        }
    }
    return std::nullopt;
}

template <class Owner>
Result<const Tunable<Owner>*> require_tunable(std::string_view name) {
    if (const auto* tunable = find_tunable<Owner>(name)) return tunable;
    std::vector<std::string_view> names;
    for (const auto& tunable : table<Owner>()) names.push_back(tunable.name);
    return fail(Errc::not_found, fmt::format("{} is not a tunable: choose from {}",
                                             text::quote(name), fmt::join(names, ", ")));
}

template <class Owner>
Result<> set_by_name(Owner& owner, std::string_view name, std::string_view value) {
    const auto tunable = require_tunable<Owner>(name);
    if (!tunable) return fail(tunable.error());
    return (*tunable)->set(owner, value);
}

template <class Owner>
Result<std::string> get_by_name(const Owner& owner, std::string_view name) {
    const auto tunable = require_tunable<Owner>(name);
    if (!tunable) return fail(tunable.error());
    return (*tunable)->get(owner);
}

template <class Owner>
std::span<const TunableInfo> describe_table() {
    static const auto descriptions = [] {
        std::vector<TunableInfo> all;
        for (const auto& tunable : table<Owner>()) {
            all.push_back({std::string{tunable.name}, std::string{tunable.summary}, tunable.range(),
                           tunable.get(Owner{}), tunable.choices()});
        }
        return all;
    }();
    return descriptions;
}

}  // namespace

template <>
std::span<const Tunable<Tunables>> table() {
    return interface_table;
}
template <>
std::span<const Tunable<GlobalSettings>> table() {
    return global_table;
}
template <>
std::span<const Tunable<Limits>> table() {
    return limit_table;
}

std::optional<bool> parse_flag(std::string_view text) {
    const auto is = [text](std::string_view word) { return text::same_word(text, word); };
    if (is("on") || is("1") || is("true") || is("yes") || is("y")) return true;
    if (is("off") || is("0") || is("false") || is("no") || is("n")) return false;
    return std::nullopt;
}

template <class Owner>
Result<> Tunable<Owner>::set(Owner& owner, std::string_view value) const {
    const auto assign = [&]<class Value>(Value Owner::*member) {
        auto parsed = parse_value<Value>(*this, value);
        if (parsed) owner.*member = std::move(*parsed);
        return parsed.has_value();
    };
    if (std::visit(assign, field)) return {};
    return fail(Errc::invalid_argument,
                fmt::format("{} must be {}, not {}", name, range(), text::quote(value)));
}

template <class Owner>
std::string Tunable<Owner>::get(const Owner& owner) const {
    const auto as_text = [&]<class Value>(Value Owner::*member) -> std::string {
        if constexpr (std::is_same_v<Value, bool>) {
            return owner.*member ? "on" : "off";
        } else if constexpr (std::is_same_v<Value, Idle>) {
            return owner.*member == Idle::poll ? "poll" : "sleep";
        } else {
            return fmt::to_string(owner.*member);
        }
    };
    return std::visit(as_text, field);
}

template <class Owner>
std::vector<std::string> Tunable<Owner>::choices() const {
    if (is_of_type<bool>(*this)) return {"on", "off"};
    if (is_of_type<Idle>(*this)) return {"sleep", "poll"};
    std::vector<std::string> numbers;
    for (const auto number : only) numbers.push_back(fmt::to_string(number));
    return numbers;
}

template <class Owner>
std::string Tunable<Owner>::range() const {
    if (is_of_type<std::string>(*this)) {
        return fmt::format("up to {} letters, digits, '.', '_' or '-'", max);
    }
    const auto all = choices();
    if (all.empty()) return fmt::format("{} to {}", min, max);
    return fmt::format("{} or {}", fmt::join(all.begin(), all.end() - 1, ", "), all.back());
}

template struct Tunable<Tunables>;
template struct Tunable<GlobalSettings>;
template struct Tunable<Limits>;

}  // namespace ulnet::settings

namespace ulnet {

std::span<const TunableInfo> interface_tunables() { return settings::describe_table<Tunables>(); }
std::span<const TunableInfo> global_tunables() {
    return settings::describe_table<GlobalSettings>();
}
std::span<const TunableInfo> limit_tunables() { return settings::describe_table<Limits>(); }

Result<> set_tunable(Tunables& tunables, std::string_view name, std::string_view value) {
    return settings::set_by_name(tunables, name, value);
}
Result<> set_tunable(GlobalSettings& global, std::string_view name, std::string_view value) {
    return settings::set_by_name(global, name, value);
}
Result<> set_tunable(Limits& limits, std::string_view name, std::string_view value) {
    return settings::set_by_name(limits, name, value);
}

Result<std::string> get_tunable(const Tunables& tunables, std::string_view name) {
    return settings::get_by_name(tunables, name);
}
Result<std::string> get_tunable(const GlobalSettings& global, std::string_view name) {
    return settings::get_by_name(global, name);
}
Result<std::string> get_tunable(const Limits& limits, std::string_view name) {
    return settings::get_by_name(limits, name);
}

}  // namespace ulnet
