#include "settings/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>

#include "base/file_descriptor.hpp"

namespace ulnet::settings {
namespace {

tl::unexpected<Error> cannot(std::string_view verb, const std::string& path, Errc code) {
    return fail(code, fmt::format("{}: cannot {} it: {}", path, verb,
                                  std::generic_category().message(errno)));
}

bool write_all(const FileDescriptor& file, std::string_view text) {
    while (!text.empty()) {
        const ssize_t written = ::write(file.get(), text.data(), text.size());
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) text.remove_prefix(static_cast<std::size_t>(written));
    }
    return true;
}

}  // namespace

Result<std::string> read_file(const std::string& path, std::size_t limit) {
    const FileDescriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file) return cannot("read", path, Errc::invalid_argument);
    std::string text;
    char block[16384];
    while (text.size() <= limit) {
        const ssize_t count = ::read(file.get(), block, sizeof block);
        if (count == 0) break;
        if (count < 0 && errno != EINTR) return cannot("read", path, Errc::invalid_argument);
        if (count > 0) text.append(block, static_cast<std::size_t>(count));
    }
    return text;
}

Result<> replace_file(const std::string& path, std::string_view text) {
    struct stat old {};
    const bool exists = ::stat(path.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        return fail(Errc::invalid_argument, path + ": cannot write it: it is not a regular file");
    }
    // Renaming would replace even a file that its owner has made read-only.
    if (exists && ::access(path.c_str(), W_OK) != 0) {
        return cannot("write", path, Errc::permission_denied);
    }
    std::error_code error;
    const auto target =
        exists ? std::filesystem::canonical(path, error) : std::filesystem::path{path};
    if (error) return fail(Errc::system_error, path + ": cannot write it: " + error.message());
    const auto draft = target.parent_path() / fmt::format(".ulnet-{:08x}", std::random_device{}());

    const FileDescriptor file{::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)};
    if (!file) return cannot("write", path, Errc::system_error);
    if ((exists && ::fchmod(file.get(), old.st_mode & 0777) != 0) || !write_all(file, text) ||
        ::fsync(file.get()) != 0 || ::rename(draft.c_str(), target.c_str()) != 0) {
        auto failure = cannot("write", path, Errc::system_error);
        ::unlink(draft.c_str());
        return failure;
    }
    return {};
}

}  // namespace ulnet::settings
