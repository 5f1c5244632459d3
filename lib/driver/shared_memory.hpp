#pragma once

/// \file
/// Memory that another process may map: memfds, their seals and their mappings.

#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <string_view>
#include <utility>

#include <ulnet/error.hpp>

#include "base/file_descriptor.hpp"

namespace ulnet::driver {

inline constexpr std::size_t cache_line = 64;
std::size_t page_size() noexcept;

constexpr std::size_t round_up(std::size_t value, std::size_t power_of_two) noexcept {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/// "cannot `action`", with the reason, and the remedy if memory or descriptors have run out.
tl::unexpected<Error> fail_with_errno(std::string_view action, int number = errno);

/// A shared mapping. A forked child does not inherit it, and so does not unmap it either.
class Mapping {
public:
    /// Maps all of a memfd, which may be a peer's: it must be sealed against shrinking, so that no
    /// access can fault, and be of `least` to `most` bytes. If not, the error is `malformed`.
    static Result<Mapping> of(int fd, int protection, std::size_t least, std::size_t most);

    Mapping() = default;
    Mapping(Mapping&& other) noexcept
        : bytes_{std::exchange(other.bytes_, {})}, process_{other.process_} {}
    Mapping& operator=(Mapping other) noexcept {
        std::swap(bytes_, other.bytes_);
        std::swap(process_, other.process_);
        return *this;
    }
    ~Mapping();

    std::span<std::byte> bytes() const noexcept { return bytes_; }
    /// True in a forked child of the process that made it.
    bool inherited() const noexcept;

private:
    std::span<std::byte> bytes_;
    pid_t process_ = 0;
};

/// A sparse memfd of a fixed size, mapped here for writing.
struct SharedFile {
    enum class Peers : bool { read, write };
    static Result<SharedFile> create(const char* name, std::size_t bytes, Peers peers);

    /// Gives a range its pages, so that a shortage is an error here and not a bus fault later.
    Result<> populate(std::size_t offset, std::size_t bytes) const;

    FileDescriptor fd;
    Mapping mapping;
};

}  // namespace ulnet::driver
