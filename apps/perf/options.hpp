#pragma once

/// \file
/// What the command line asks for.

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/program.hpp"
#include "perf/pattern.hpp"
#include "traffic/traffic.hpp"

namespace ulnet::perf {

inline constexpr unsigned max_endpoints = 64;
inline constexpr std::size_t max_points = 10'000;

enum class Task : std::uint8_t { check_config, serve, client, cluster };
enum class Format : std::uint8_t { table, json, csv };

/// One run of a sweep.
struct Point {
    traffic::Workload workload;
    unsigned connections = 0;  ///< For each peer. 0: as the interface is configured.
    unsigned endpoints = 1;
};

struct Options {
    app::NodeOptions node;
    Task task = Task::client;
    Format format = Format::table;
    const Pattern* pattern = nullptr;  ///< For a cluster.
    /// In the order to run them. A cluster's have a stand-in for their targets.
    std::vector<Point> points;
    unsigned endpoints = 1;  ///< The most that any point needs.
    Tick serve_for{0};       ///< 0: until a signal.
    std::vector<std::string> command_line;
};

/// Returns an exit status instead if the program is to end now, having said why.
std::variant<Options, int> parse_options(int argc, char** argv);

}  // namespace ulnet::perf
