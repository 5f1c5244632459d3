#pragma once

#include <functional>
#include <utility>

#include "base/file_descriptor.hpp"

namespace ulnet::driver::shm {

/// A socket that ends with this process. A forked child's copy would hide the node's death from
/// its peers and keep its name taken, so in a child the descriptor refers to something inert.
class OwnSocket {
public:
    /// `make` returns a new socket, or -1 and sets errno. No fork can come in between.
    static OwnSocket made_by(const std::function<int()>& make);

    OwnSocket() = default;
    OwnSocket(OwnSocket&&) noexcept = default;
    OwnSocket& operator=(OwnSocket other) noexcept {
        std::swap(file_, other.file_);
        return *this;
    }
    ~OwnSocket();

    int get() const noexcept { return file_.get(); }
    explicit operator bool() const noexcept { return static_cast<bool>(file_); }

private:
    FileDescriptor file_;
};

}  // namespace ulnet::driver::shm
