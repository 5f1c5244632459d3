#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <tl/expected.hpp>

#include <ulnet/export.hpp>

namespace ulnet {

enum class Errc : std::uint8_t {
    ok,
    // The request is at fault.
    invalid_argument,
    too_large,            ///< More than `max_payload` bytes.
    unregistered_memory,  ///< More than `max_unregistered` bytes outside any Buffer or Region.
    wrong_shard,          ///< The peer named in a match entry belongs to another shard.
    not_found,
    already_exists,
    unsupported,
    forked,  ///< The node belongs to this process's parent.
    // Try again after polling.
    exhausted,
    // The peer, or the way to it.
    no_route,
    no_listener,
    unreachable,
    rejected,
    disconnected,
    timed_out,
    no_match,  ///< The peer said that no entry took the GET. Most unmatched requests time out.
    remote_error,
    malformed,
    too_many_fragments,
    cancelled,
    // This host.
    interface_down,
    no_device,
    address_in_use,
    permission_denied,
    memory_lock_limit,
    out_of_memory,
    device_failure,
    system_error,
};

/// A phrase for people, such as "nobody is listening at that NID".
ULNET_API const char* describe(Errc code) noexcept;
/// The enumerator's name, such as "no_listener".
ULNET_API const char* name(Errc code) noexcept;

/// A failure away from the datapath. The message names the cause and, if there is one, the remedy.
struct Error {
    Errc code;
    std::string message;
};

/// What calls that may block return.
template <class T = void>
using Result = tl::expected<T, Error>;

/// What calls on a shard return: making one allocates nothing.
template <class T = void>
using Outcome = tl::expected<T, Errc>;

inline tl::unexpected<Error> fail(Errc code, std::string message) {
    return tl::unexpected<Error>{Error{code, std::move(message)}};
}

inline tl::unexpected<Error> fail(Error error) { return tl::unexpected<Error>{std::move(error)}; }

}  // namespace ulnet
