#include "testlnd/script.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"

namespace ulnet::testlnd {

bool readable(int descriptor, Tick limit) {
    pollfd watch{.fd = descriptor, .events = POLLIN};
    return poll(&watch, 1, std::chrono::ceil<std::chrono::milliseconds>(limit).count()) > 0;
}

Result<Script> Script::open(const std::string& path) {
    File file{std::fopen(path.c_str(), "re"), std::fclose};
    if (!file) return fail(Errc::invalid_argument, path + ": " + std::strerror(errno));
    return Script{path, std::move(file)};
}

Result<> Script::run(Session& session) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    for (unsigned number = 1; !session.quitting(); ++number) {
        try {
            auto line = next_line(session);
            if (!line) break;
            if (line->starts_with(byte_order_mark)) line->erase(0, byte_order_mark.size());
            Session::check_signals();
            checked(execute(session, *line));
        } catch (const Failure& failure) {
            return fail(failure.error.code,
                        fmt::format("{}:{}: {}", name_, number, failure.what()));
        }
    }
    return {};
}

std::optional<std::string> Script::next_line(Session& session) {
    std::size_t end = 0;
    while ((end = unread_.find('\n')) == std::string::npos) {
        // An endless line is cut here, and refused for its length.
        if (unread_.size() > max_line_bytes || !read_more(session)) {
            if (unread_.empty()) return std::nullopt;
            return std::exchange(unread_, {});
        }
    }
    std::string line = unread_.substr(0, end);
    unread_.erase(0, end + 1);
    return line;
}

bool Script::read_more(Session& session) {
    const int descriptor = fileno(file_.get());
    session.await([&](Tick patience) { return readable(descriptor, patience); });
    std::array<char, 4096> block;
    const ssize_t length = read(descriptor, block.data(), block.size());
    if (length < 0) refuse("cannot read: {}", std::strerror(errno));
    unread_.append(block.data(), length);
    return length != 0;
}

}  // namespace ulnet::testlnd
