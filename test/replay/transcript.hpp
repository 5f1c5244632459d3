#pragma once

/// \file
/// What two Lustre 2.17.0 kernels said to each other over soft-RoCE, in order. Node 1 was
/// 192.0.2.1@o2ib and node 2 was 192.0.2.2@o2ib. A line of a file in transcripts/ is
///
///     NODE CONNECTION connect|accept|reject|send|write HEX[*REPEATS]...

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace ulnet::replay {

using Bytes = std::vector<std::byte>;

struct Step {
    enum class Kind : std::uint8_t { connect, accept, reject, send };
    unsigned line, node, connection;
    Kind kind;
    Bytes bytes;
    Bytes written;  ///< Of a PUT_DONE or GET_DONE: the RDMA write that came before it.
};

std::vector<Step> read_transcript(const std::string& name);

/// Bytes that need not be the same in a replay as in its recording. All others must.
struct Field {
    enum class Kind : std::uint8_t {
        chosen,  ///< A name that the sender makes up, and that the receiver may echo.
        echoed,  ///< Such a name of the receiver's.
        free,
    };
    std::size_t offset, size;
    Kind kind;
    /// Names of different sorts may have the same bytes.
    enum class Sort : std::uint8_t { stamp, handle, cookie, rpc, fragments } sort = Sort::stamp;
};

std::vector<Field> variable_fields(const Step& step);

}  // namespace ulnet::replay
