#include "traffic/traffic.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "traffic/client.hpp"
#include "traffic/ping_mode.hpp"
#include "traffic/selftest_mode.hpp"

namespace ulnet::traffic {
namespace {

constexpr Mode all_modes[] = {
    {"put", "PUT to a ulnet-perf server", start_client, check_client},
    {"get", "GET from a ulnet-perf server", start_client, check_client},
    {"pingpong", "PUT to a ulnet-perf server, which PUTs back", start_client, check_client, 1},
    {"ping", "LNet's ping, which every node answers", start_ping, check_round_trips, 1, false},
    {"selftest ping", "lnet_selftest's ping RPCs", start_selftest, check_selftest, 8, false},
    {"selftest read", "lnet_selftest's bulk reads", start_selftest, check_selftest, 8},
    {"selftest write", "lnet_selftest's bulk writes", start_selftest, check_selftest, 8},
};

double per_second(std::uint64_t amount, Tick elapsed) {
    if (elapsed <= Tick{0}) return 0;
    return static_cast<double>(amount) / std::chrono::duration<double>{elapsed}.count();
}

/// Four frames' worth, which eight credits never run out on: a message that has to wait for a
/// credit costs several times as much. Large ones need only keep the copying busy.
std::size_t depth_for(std::size_t size) {
    constexpr std::size_t frames = 4, frame_bytes = 4088, header_bytes = 24, lent_from = 128;
    const std::size_t in_frame = size < lent_from ? std::max<std::size_t>(size, 8) : 8;
    return std::clamp<std::size_t>(2 * max_payload / std::max<std::size_t>(size, 1), 16,
                                   frames * (frame_bytes / (header_bytes + in_frame)));
}

template <class... Args>
auto refuse_workload(fmt::format_string<Args...> format, Args&&... args) {
    return fail(Errc::invalid_argument, fmt::format(format, std::forward<Args>(args)...));
}

Result<> validate_ranges(const Workload& workload) {
    if (workload.targets.empty() || workload.targets.size() > max_targets) {
        return refuse_workload("a run needs from 1 to {} targets, not {}", max_targets,
                               workload.targets.size());
    }
    if (workload.sizes.empty() || workload.sizes.size() > max_mixed_sizes) {
        return refuse_workload("a run mixes from 1 to {} sizes", max_mixed_sizes);
    }
    for (const std::uint32_t size : workload.sizes) {
        if (size > max_payload) {
            return refuse_workload("a message holds at most {} bytes, not {}", max_payload, size);
        }
    }
    if (workload.depth > max_depth) return refuse_workload("the depth is at most {}", max_depth);
    if (workload.count > max_count) return refuse_workload("the count is at most {}", max_count);
    if (workload.offset > max_offset) {
        return refuse_workload("the offset is at most {}", max_offset);
    }
    if (workload.rate != 0 && !(workload.rate >= 1 && workload.rate <= max_rate)) {
        return refuse_workload("the rate is from 1 to {:.0f} messages a second", max_rate);
    }
    if (workload.timeout < min_timeout || workload.timeout > max_timeout) {
        return refuse_workload("the timeout is from 0.1 to 3600 seconds");
    }
    if (workload.duration < Tick{0} || workload.warmup < Tick{0}) {
        return refuse_workload("a time cannot be negative");
    }
    return {};
}

}  // namespace

double Reading::messages_per_s() const noexcept { return per_second(messages, elapsed); }

double Reading::bytes_per_s() const noexcept { return per_second(bytes, elapsed); }

void Reading::add(const Reading& other) {
    messages += other.messages;
    bytes += other.bytes;
    errors += other.errors;
    elapsed = std::max(elapsed, other.elapsed);
    latency.merge(other.latency);
    if (!failure) failure = other.failure;
}

Reading total(std::span<const Reading> readings) {
    Reading sum;
    for (const Reading& reading : readings) sum.add(reading);
    return sum;
}

std::span<const Mode> modes() { return all_modes; }

const Mode* find_mode(std::string_view name) {
    for (const Mode& mode : modes()) {
        if (mode.name == name) return &mode;
    }
    return nullptr;
}

Result<> validate(const Workload& workload) {
    const Mode* mode = find_mode(workload.mode);
    if (mode == nullptr) {
        std::vector<std::string_view> names;
        for (const Mode& known : modes()) names.push_back(known.name);
        return refuse_workload("'{}' is not a mode: choose from {}", workload.mode,
                               fmt::join(names, ", "));
    }
    if (auto valid = validate_ranges(workload); !valid) return valid;
    return mode->check != nullptr ? mode->check(workload) : Result<>{};
}

unsigned effective_depth(const Workload& workload) {
    if (workload.depth != 0) return workload.depth;
    if (const unsigned fixed = find_mode(workload.mode)->default_depth) return fixed;
    const std::size_t for_size =
        depth_for(*std::max_element(workload.sizes.begin(), workload.sizes.end()));
    // All targets together leave half of a shard's operations for other work.
    const std::size_t fair_share = Limits{}.operations / 2 / workload.targets.size();
    return std::clamp<std::size_t>(fair_share, 1, for_size);
}

Result<std::unique_ptr<Run>> start(Node& node, const Workload& workload) {
    if (auto valid = validate(workload); !valid) return fail(valid.error());
    Workload settled = workload;
    settled.depth = effective_depth(workload);
    return find_mode(workload.mode)->start(node, settled);
}

}  // namespace ulnet::traffic
