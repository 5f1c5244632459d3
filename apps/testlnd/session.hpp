#pragma once

#include <functional>
#include <map>
#include <string>

#include <ulnet/config.hpp>
#include <ulnet/node.hpp>

#include "testlnd/generator.hpp"

namespace ulnet::testlnd {

/// All that commands act on. It belongs to the program's main thread.
class Session {
public:
    /// How long any wait goes without looking for signals and traffic reports.
    static constexpr std::chrono::milliseconds patience{50};

    Session(Node& node, const Config& config);

    Node& node() noexcept { return node_; }
    Generator& generator() noexcept { return generator_; }

    /// The running node's settings, and what its files held that ulnet ignores.
    Config config() const;
    /// Gives the node these settings: all of them, or on a Failure none.
    void change(const Settings& wanted);
    /// The same, and keeps the parts that ulnet ignores.
    void change(const Config& wanted);

    /// What a new interface gets: the files' defaults, under every `set` that named no NID.
    Tunables defaults() const;
    void set_default(const std::string& tunable, const std::string& value);

    /// Asks `done`, which waits for the time it is given, until it says so or `limit` has passed,
    /// and prints traffic reports meanwhile. Returns the last answer. A signal is a Failure.
    bool await(const std::function<bool(Tick patience)>& done, Tick limit = Tick::max());
    /// Fails if SIGINT or SIGTERM has come.
    static void check_signals();

    void quit() noexcept { quitting_ = true; }
    bool quitting() const noexcept { return quitting_; }

private:
    Node& node_;
    Config config_;
    std::map<std::string, std::string> defaults_;
    Generator generator_;
    bool quitting_ = false;
};

}  // namespace ulnet::testlnd
