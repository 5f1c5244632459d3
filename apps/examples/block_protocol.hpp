#pragma once

// What block_client and block_server say to each other. As in Lustre, the server moves the data,
// when it has room for it:
//
//     the client attaches an entry for the data and one for the reply, and PUTs a Request
//     the server GETs the data of a write, or PUTs the data of a read
//     the server PUTs an empty reply, with a Verdict as its header data

#include <cstdint>

constexpr std::uint8_t request_portal = 13, data_portal = 14, reply_portal = 15;
/// How long either side waits for the other in one attempt.
constexpr std::uint32_t attempt_ms = 2000;

struct Request {
    std::uint64_t id;  ///< The match bits of the client's two entries. No attempt repeats one.
    std::uint64_t offset;
    std::uint32_t length;  ///< At most 1 MiB.
    std::uint32_t is_write;
};

enum Verdict : std::uint64_t { done, out_of_range };
