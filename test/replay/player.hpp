#pragma once

#include <functional>
#include <future>
#include <list>
#include <map>
#include <optional>

#include <ulnet/node.hpp>

#include "conformance/rig.hpp"
#include "replay/transcript.hpp"
#include "wire/message.hpp"

namespace ulnet::replay {

/// Plays one kernel of a transcript to a real node that takes the other's place.
/// They meet over the shm driver, under their o2ib NIDs.
///
/// The node must say what its kernel said and no more, apart from `variable_fields` and NOOPs.
/// Its frames may come early, and on any connection, so the kernel returns the credits that it
/// really owes.
class Player : public conformance::Rig {
protected:
    void SetUp() override {}
    void TearDown() override;

    /// Starts the node, with `extensions=off`, as node 1 or 2 of the transcript.
    void cast(const std::string& transcript, unsigned number, Tunables tunables = {});
    /// Plays on until that line of the transcript is next, or to its end.
    void play_until(unsigned line);
    void play() { play_until(~0U); }

    /// Runs what the kernel's user typed, which must succeed by the end of the test.
    void meanwhile(std::function<Result<PingReply>()> command);
    /// Waits for the commands so far.
    void await_commands();

    /// Waits until the node has that many connections, and has finished all that it can on them.
    void settle(std::size_t connections = 1);

    std::optional<Node> node;
    Nid kernel;

private:
    struct Connection {
        conformance::End* end;
        int credits = 0;  ///< This and `owed` are the kernel's.
        std::uint8_t owed = 0;
    };
    struct Window {
        driver::Memory memory;
        driver::Grant grant;
    };

    void say(const Step& step);
    void expect(const Step& step);
    void expect_frame(const Step& step);
    int missing_credits();
    void listen();
    Bytes translated(const Step& step) const;
    /// Learns the names that the node has chosen, if so.
    bool matches(const Step& step, const Bytes& actual);

    std::vector<Step> steps_;
    std::size_t next_ = 0;
    unsigned number_ = 0;
    std::map<unsigned, Connection> connections_;
    std::list<Bytes> unmatched_;
    std::map<std::pair<Field::Sort, Bytes>, Bytes> names_;  ///< The node's, by the recorded ones.
    // Both by the cookie that a PUT_DONE or GET_DONE will have.
    std::map<std::uint64_t, Window> kernel_sinks_;
    std::map<std::uint64_t, driver::Sink> node_sinks_;
    std::list<std::future<Result<PingReply>>> commands_;
};

}  // namespace ulnet::replay
