#include "traffic/protocol.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace ulnet::traffic {
namespace {

constexpr std::array<std::string_view, 3> operation_modes{"put", "get", "pingpong"};

/// In the order of their bits in `Request::flags`.
constexpr std::array request_flags{&Workload::verify, &Workload::ack, &Workload::bidirectional,
                                   &Workload::cold, &Workload::user_memory};

}  // namespace

Operation operation_of(const Workload& workload) {
    return static_cast<Operation>(
        std::find(operation_modes.begin(), operation_modes.end(), workload.mode) -
        operation_modes.begin());
}

Request make_request(const Workload& workload, std::uint64_t token) {
    Request request{};
    request.magic = Request::our_magic;
    request.version = Request::our_version;
    request.token = token;
    request.operation = static_cast<std::uint32_t>(operation_of(workload));
    for (std::size_t bit = 0; bit < request_flags.size(); ++bit) {
        if (workload.*request_flags[bit]) request.flags |= 1U << bit;
    }
    request.depth = workload.depth;
    request.offset = workload.offset;
    request.timeout_ms = workload.timeout / std::chrono::milliseconds{1};
    request.millirate = std::llround(workload.rate * 1000);
    request.size_count = workload.sizes.size();
    std::copy(workload.sizes.begin(), workload.sizes.end(), request.sizes.begin());
    return request;
}

Result<Workload> read_request(const Request& request, Nid client) {
    if (request.version != Request::our_version) {
        return fail(Errc::unsupported,
                    fmt::format("it is ulnet {}: run the same release on both sides", version()));
    }
    if (request.operation >= operation_modes.size() || request.size_count > max_mixed_sizes ||
        request.flags >> request_flags.size() != 0 || request.depth == 0) {
        return fail(Errc::malformed, "the request is malformed");
    }
    Workload workload{
        .mode = std::string{operation_modes[request.operation]},
        .targets = {client},
        .sizes = {request.sizes.begin(), request.sizes.begin() + request.size_count},
        .depth = request.depth,
        .timeout = std::chrono::milliseconds{request.timeout_ms.value()},
        .rate = static_cast<double>(request.millirate) / 1000,
        .offset = request.offset,
    };
    for (std::size_t bit = 0; bit < request_flags.size(); ++bit) {
        workload.*request_flags[bit] = (request.flags >> bit & 1) != 0;
    }
    if (auto valid = validate(workload); !valid) return fail(valid.error());
    return workload;
}

}  // namespace ulnet::traffic
