#pragma once

/// \file
/// What a client and a Server say to each other.
///
/// A client PUTs a Request that names a random token, and the server answers with a Report. All
/// else in the session goes to `session_portal`, with the token and a Topic as its match bits.
/// A phase (the warm-up, then the measurement) is `start` if the server sends too, the traffic,
/// and `finish` or `halt`. Each of those commands is answered with a Report.

#include <array>
#include <cstdint>

#include <boost/endian/arithmetic.hpp>

#include "traffic/traffic.hpp"

namespace ulnet::traffic {

inline constexpr std::uint8_t request_portal = 60;
inline constexpr std::uint8_t session_portal = 61;

enum class Topic : std::uint8_t { commands, reports, data, answers, reverse_data, reverse_answers };

constexpr std::uint64_t match_bits_for(std::uint64_t token, Topic topic) noexcept {
    return token << 3 | static_cast<std::uint8_t>(topic);
}

/// A command is an empty PUT, whose header data holds the verb and a count.
struct Command {
    enum class Verb : std::uint8_t {
        renew,   ///< The client is alive. A session lapses without it.
        start,   ///< Send `count` messages back, or with 0 carry on until `halt`.
        finish,  ///< Report once `count` messages in all have arrived, and yours have gone.
        halt,    ///< The same, but send no more.
        close,
    };
    Verb verb;
    std::uint64_t count = 0;

    std::uint64_t encode() const noexcept { return count << 8 | static_cast<std::uint8_t>(verb); }
    static Command decode(std::uint64_t bits) noexcept {
        return {static_cast<Verb>(bits & 0xff), bits >> 8};
    }
};

using Wire32 = boost::endian::little_uint32_t;
using Wire64 = boost::endian::little_uint64_t;

struct Request {
    static constexpr std::uint32_t our_magic = 0x66726570;
    static constexpr std::uint32_t our_version = 1;

    // Every version begins with these three.
    Wire32 magic, version;
    Wire64 token;

    Wire32 operation, flags, depth, offset, timeout_ms, size_count;
    Wire64 millirate;
    std::array<Wire32, max_mixed_sizes> sizes;
};

/// The server's totals since the session opened.
struct Report {
    Wire32 failed, shard;
    Wire64 arrived, bytes, errors;
    Wire64 sent;
    std::array<char, 200> cause;
};

enum class Operation : std::uint8_t { put, get, pingpong };

/// For a workload whose mode is one of the three.
Operation operation_of(const Workload& workload);

Request make_request(const Workload& workload, std::uint64_t token);
/// The valid workload that `client` asks for, with the client as its target.
Result<Workload> read_request(const Request& request, Nid client);

}  // namespace ulnet::traffic
