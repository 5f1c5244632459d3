#include "driver/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

#include <fmt/core.h>

namespace ulnet::driver {

std::size_t page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

tl::unexpected<Error> fail_with_errno(std::string_view action, int number) {
    const auto text = fmt::format("cannot {}: {}", action, std::generic_category().message(number));
    switch (number) {
        case EMFILE:
        case ENFILE:
        case ETOOMANYREFS:
            return fail(Errc::system_error, text + "; raise the limit with `ulimit -n`");
        case ENOMEM:
        case ENOSPC:
            return fail(Errc::out_of_memory,
                        text + "; free some memory, or raise this process's memory limits");
        default:
            return fail(Errc::system_error, text);
    }
}

Result<Mapping> Mapping::of(int fd, int protection, std::size_t least, std::size_t most) {
    // The seal is read first: the size that follows can then be relied on.
    const int seals = ::fcntl(fd, F_GET_SEALS);
    struct stat status {};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || ::fstat(fd, &status) != 0) {
        return fail(Errc::malformed, "shared memory is not sealed against shrinking");
    }
    const auto size = static_cast<std::size_t>(status.st_size);
    if (size < least || size > most) {
        return fail(Errc::malformed, fmt::format("shared memory has a wrong size, {} bytes", size));
    }
    void* address = ::mmap(nullptr, size, protection, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (address == MAP_FAILED) return fail_with_errno("map shared memory");

    Mapping mapping;
    mapping.bytes_ = {static_cast<std::byte*>(address), size};
    mapping.process_ = ::getpid();
    if (::madvise(address, size, MADV_DONTFORK) != 0) {
        return fail_with_errno("keep shared memory from child processes");
    }
    return mapping;
}

Mapping::~Mapping() {
    if (!bytes_.empty() && !inherited()) ::munmap(bytes_.data(), bytes_.size());
}

bool Mapping::inherited() const noexcept { return process_ != ::getpid(); }

Result<SharedFile> SharedFile::create(const char* name, std::size_t bytes, Peers peers) {
    // Past this limit ftruncate would raise SIGXFSZ.
    if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
        return fail(Errc::out_of_memory,
                    fmt::format("{} bytes of shared memory exceed the file size limit of {}; "
                                "raise it with `ulimit -f`",
                                bytes, limit.rlim_cur));
    }
    FileDescriptor fd{::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)};
    if (!fd || ::ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0 ||
        ::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        return fail_with_errno("create shared memory");
    }
    auto mapping = Mapping::of(fd.get(), PROT_READ | PROT_WRITE, bytes, bytes);
    if (!mapping) return fail(mapping.error());
    const int last_seals = F_SEAL_SEAL | (peers == Peers::read ? F_SEAL_FUTURE_WRITE : 0);
    if (::fcntl(fd.get(), F_ADD_SEALS, last_seals) != 0) {
        return fail_with_errno("seal shared memory");
    }
    return SharedFile{std::move(fd), std::move(*mapping)};
}

Result<> SharedFile::populate(std::size_t offset, std::size_t bytes) const {
    if (TEMP_FAILURE_RETRY(
            ::fallocate(fd.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes))) != 0) {
        const int number = errno;
        return fail_with_errno(fmt::format("reserve {} bytes of shared memory", bytes), number);
    }
    return {};
}

}  // namespace ulnet::driver
