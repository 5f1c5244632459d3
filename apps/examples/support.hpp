#pragma once

// What the examples do about errors and signals. A real program has its own ways.

#include <csignal>
#include <cstdlib>
#include <iostream>

#include <ulnet/ulnet.hpp>

[[noreturn]] inline void die(std::string_view message) {
    std::cerr << message << std::endl;
    std::_Exit(1);
}

template <class T>
T must(ulnet::Result<T> result) {
    if (!result) die(result.error().message);
    return std::move(*result);
}

template <class T>
T must(ulnet::Outcome<T> outcome) {
    if (!outcome) die(describe(outcome.error()));
    return std::move(*outcome);
}

inline void must(ulnet::Errc status) {
    if (status != ulnet::Errc::ok) die(describe(status));
}

inline std::uint64_t to_number(const char* text, std::uint64_t least, std::uint64_t most) {
    char* end = nullptr;
    const std::uint64_t number = std::strtoull(text, &end, 10);
    if (end != text && *end == '\0' && number >= least && number <= most) return number;
    die(std::string{text} + " is not a number from " + std::to_string(least) + " to " +
        std::to_string(most));
}

/// Gives each shard its server, and runs them until SIGINT or SIGTERM.
template <class Servers>
void serve(ulnet::Node& node, Servers& servers) {
    static ulnet::Node& stoppable = node;
    for (const int stop : {SIGINT, SIGTERM}) {
        std::signal(stop, [](int) { stoppable.request_stop(); });
    }
    node.run([&](ulnet::Shard& shard) { servers[shard.index()].open(shard); });
    std::cout << "ready" << std::endl;
    node.run([&](ulnet::Shard& shard) { servers[shard.index()].run(shard); });
    for (const int stop : {SIGINT, SIGTERM}) std::signal(stop, SIG_DFL);
}
