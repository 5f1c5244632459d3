#pragma once

#include <cstdio>
#include <string>

#include "testlnd/session.hpp"

namespace ulnet::testlnd {

/// Commands from a file or a pipe.
class Script {
public:
    static Result<Script> open(const std::string& path);
    static Script standard_input() {
        return Script{"<stdin>", File{stdin, [](std::FILE*) { return 0; }}};
    }

    /// Runs each line as soon as it has arrived, up to the end, `quit` or the first that fails.
    /// An error starts with `FILE:LINE:`.
    Result<> run(Session& session);

private:
    using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

    Script(std::string name, File file) : name_{std::move(name)}, file_{std::move(file)} {}

    std::optional<std::string> next_line(Session& session);
    bool read_more(Session& session);

    std::string name_;
    File file_;  ///< Only its descriptor is read, because a wait must end at a signal.
    std::string unread_;
};

/// Waits at most `limit`, and returns whether reading `descriptor` would not block.
bool readable(int descriptor, Tick limit);

}  // namespace ulnet::testlnd
