// Takes the place of the few libc functions through which libibverbs reaches the kernel. Each has
// its symbol's name by a label, because libc's headers rename and wrap the plain ones.

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdlib>
#include <cstring>

#include "nic.hpp"

namespace ulnet::model {
namespace {

enum class Role : std::uint8_t { none, device, events };
std::array<std::atomic<Role>, 1 << 16> roles;

Role role_of(int fd) {
    return static_cast<std::size_t>(fd) < roles.size() ? roles[fd].load() : Role::none;
}

// Any character device will do whose number is the one in sysfs. This one refuses every ioctl, so
// all commands come by write.
constexpr const char* device_double = "/dev/null";

bool is_device(const char* path) { return std::strcmp(path, "/dev/infiniband/uverbs0") == 0; }

int fail_with(int error) {
    errno = error;
    return -1;
}

[[gnu::constructor]] void choose_sysfs() { setenv("SYSFS_PATH", ULNET_MODEL_SYSFS, 1); }

}  // namespace

void report_close_of(int fd) { roles.at(fd) = Role::events; }

int socket_stand_in(int domain, int type, int protocol) __asm__("socket");
int stat_stand_in(const char* path, struct stat* status) __asm__("stat");
int open_stand_in(const char* path, int flags, ...) __asm__("open");
int close_stand_in(int fd) __asm__("close");
ssize_t write_stand_in(int fd, const void* data, std::size_t size) __asm__("write");
void* mmap_stand_in(void* address, std::size_t size, int protection, int flags, int fd,
                    off_t offset) __asm__("mmap");

int socket_stand_in(int domain, int type, int protocol) {
    // libibverbs looks in sysfs only when netlink fails. This also hides any real adapter.
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) return fail_with(EPROTONOSUPPORT);
    return static_cast<int>(syscall(SYS_socket, domain, type, protocol));
}

int stat_stand_in(const char* path, struct stat* status) {
    return fstatat(AT_FDCWD, is_device(path) ? device_double : path, status, 0);
}

int open_stand_in(const char* path, int flags, ...) {
    mode_t mode = 0;
    if ((flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list arguments;
        va_start(arguments, flags);
        mode = va_arg(arguments, mode_t);
        va_end(arguments);
    }
    if (!is_device(path)) return openat(AT_FDCWD, path, flags, mode);
    const int fd = openat(AT_FDCWD, device_double, flags, mode);
    if (fd >= 0) {
        roles.at(fd) = Role::device;
        open_context(fd);
    }
    return fd;
}

int close_stand_in(int fd) {
    if (role_of(fd) != Role::none) {
        roles[fd] = Role::none;
        close_file(fd);
    }
    return static_cast<int>(syscall(SYS_close, fd));
}

ssize_t write_stand_in(int fd, const void* data, std::size_t size) {
    if (role_of(fd) != Role::device) return syscall(SYS_write, fd, data, size);
    const int error = run_command(fd, {static_cast<const std::byte*>(data), size});
    return error == 0 ? static_cast<ssize_t>(size) : fail_with(error);
}

void* mmap_stand_in(void* address, std::size_t size, int protection, int flags, int fd,
                    off_t offset) {
    if (role_of(fd) != Role::device) {
        return reinterpret_cast<void*>(
            syscall(SYS_mmap, address, size, protection, flags, fd, offset));
    }
    void* page =
        mmap_stand_in(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    add_doorbell_page(fd, offset / sysconf(_SC_PAGESIZE), static_cast<std::byte*>(page));
    return page;
}

}  // namespace ulnet::model
