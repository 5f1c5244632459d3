#include <ulnet/error.hpp>

namespace ulnet {
namespace {

struct ErrorText {
    const char* name;
    const char* description;
};

ErrorText text_of(Errc code) noexcept {
    switch (code) {
        // clang-format off
#define ULNET_ERROR(code, description) case Errc::code: return {#code, description}
        // clang-format on
        ULNET_ERROR(ok, "success");
        ULNET_ERROR(invalid_argument, "an argument is invalid");
        ULNET_ERROR(too_large, "the message is larger than LNet's limit of 1 MiB");
        ULNET_ERROR(unregistered_memory,
                    "the memory is not registered: use Node::allocate or Node::register_memory");
        ULNET_ERROR(wrong_shard, "the peer belongs to another shard");
        ULNET_ERROR(not_found, "there is no such thing");
        ULNET_ERROR(already_exists, "it exists already");
        ULNET_ERROR(unsupported, "it is not supported");
        ULNET_ERROR(forked, "the node belongs to this process's parent");
        ULNET_ERROR(exhausted, "a queue or pool is full: poll, then try again");
        ULNET_ERROR(no_route, "no interface or route leads to that NID's net");
        ULNET_ERROR(no_listener, "nobody is listening at that NID");
        ULNET_ERROR(unreachable, "the peer's address cannot be reached");
        ULNET_ERROR(rejected, "the peer rejected the connection");
        ULNET_ERROR(disconnected, "the connection closed");
        ULNET_ERROR(timed_out, "the deadline passed");
        ULNET_ERROR(no_match, "no match entry at the peer took the request");
        ULNET_ERROR(remote_error, "the peer reported a failure");
        ULNET_ERROR(malformed, "the peer broke the protocol");
        ULNET_ERROR(too_many_fragments, "the peer's buffer has too many fragments");
        ULNET_ERROR(cancelled, "the operation was cancelled");
        ULNET_ERROR(interface_down, "the local interface is down");
        ULNET_ERROR(no_device, "there is no device for that interface");
        ULNET_ERROR(address_in_use, "the address is in use");
        ULNET_ERROR(permission_denied, "permission was denied");
        ULNET_ERROR(memory_lock_limit, "the limit on locked memory is too low: raise ulimit -l");
        ULNET_ERROR(out_of_memory, "there is not enough memory");
        ULNET_ERROR(device_failure, "the device failed");
        ULNET_ERROR(system_error, "a system call failed");
#undef ULNET_ERROR
    }
    return {"unknown", "an unknown error"};
}

}  // namespace

const char* describe(Errc code) noexcept { return text_of(code).description; }

const char* name(Errc code) noexcept { return text_of(code).name; }

}  // namespace ulnet
