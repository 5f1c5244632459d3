#include "perf/arguments.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "common/units.hpp"

namespace ulnet::perf {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<std::uint64_t>;

constexpr Tick default_duration = 2s;
constexpr Tick longest_run = 366 * 24h;

auto refuse(std::string message) { return fail(Errc::invalid_argument, std::move(message)); }

/// Reads option after option, and keeps the first error.
class Reader {
public:
    using Parse = Result<std::uint64_t> (*)(std::string_view, std::string_view, std::uint64_t,
                                            std::uint64_t);
    struct Kind {
        const char* option;
        Parse parse;
        std::uint64_t least, most;
    };

    std::uint64_t number(const Kind& kind, const Arguments::Text& text) {
        return text ? take(kind.parse(kind.option, *text, kind.least, kind.most)) : 0;
    }

    /// Items are separated by commas. `A-B` is A, its doublings below B, and B.
    Numbers list(const Kind& kind, const Arguments::Text& text, std::uint64_t fallback) {
        if (!text) return {fallback};
        Numbers numbers;
        for (std::size_t at = 0; at <= text->size() && status;) {
            const std::size_t end = std::min(text->find(',', at), text->size());
            add_item(kind, text->substr(at, end - at), numbers);
            at = end + 1;
        }
        return numbers;
    }

    Tick time(const char* option, const Arguments::Text& text, Tick fallback, Tick least,
              Tick most) {
        const std::chrono::duration<double> from = least, to = most;
        return text ? take(app::parse_seconds(option, *text, from.count(), to.count())) : fallback;
    }

    Result<> status;

private:
    template <class T>
    T take(const Result<T>& result) {
        if (!result && status) status = fail(result.error());
        return result.value_or(T{});
    }

    void add_item(const Kind& kind, const std::string& item, Numbers& numbers) {
        const std::size_t dash = item.find('-', 1);
        const std::uint64_t first = number(kind, item.substr(0, dash));
        const std::uint64_t last = dash == item.npos ? first : number(kind, item.substr(dash + 1));
        if (last < first && status) {
            status = refuse(fmt::format("{}: the range '{}' runs backwards", kind.option, item));
        }
        for (auto next = first; next < last; next = std::max<std::uint64_t>(2 * next, 1)) {
            numbers.push_back(next);
        }
        numbers.push_back(last);
    }
};

constexpr Reader::Kind shards_option{"--shards", app::parse_count, 1, max_endpoints};

/// Takes a mode's one or two words from the front of `words`.
Result<std::string> take_mode(std::span<const std::string>& words) {
    for (std::size_t length = 1; length <= std::min<std::size_t>(words.size(), 2); ++length) {
        std::string name = fmt::format("{}", fmt::join(words.first(length), " "));
        if (traffic::find_mode(name) == nullptr) continue;
        words = words.subspan(length);
        return name;
    }
    std::vector<std::string_view> names{"serve"};
    for (const traffic::Mode& mode : traffic::modes()) names.push_back(mode.name);
    for (const Pattern& pattern : patterns()) names.push_back(pattern.name);
    return refuse(fmt::format(
        "{}: choose from {}",
        words.empty() ? "a command is needed" : fmt::format("'{}' is not a command", words.front()),
        fmt::join(names, ", ")));
}

Result<> read_command(std::span<const std::string> words, Options& options,
                      traffic::Workload& workload) {
    options.pattern = words.empty() ? nullptr : find_pattern(words.front());
    if (options.pattern != nullptr) {
        options.task = Task::cluster;
        workload.targets = {any_nid};
        words = words.subspan(1);
        if (words.empty()) return {};
    }
    auto mode = take_mode(words);
    if (options.pattern != nullptr && (!mode || !words.empty())) {
        return refuse(fmt::format("{} takes a mode, such as get, but not '{}'",
                                  options.pattern->name, words.front()));
    }
    if (!mode) return fail(mode.error());
    workload.mode = std::move(*mode);
    if (options.pattern != nullptr) return {};
    if (words.empty()) return refuse(workload.mode + " needs a target, such as 1@shm");
    auto targets = parse_nids(fmt::format("{}", fmt::join(words, " ")));
    if (!targets) return fail(targets.error());
    workload.targets = std::move(*targets);
    return {};
}

/// Replaces each point by one for each value, so the axis added last changes fastest.
template <class Apply>
Result<> multiply(std::vector<Point>& points, const Numbers& values, Apply apply) {
    if (points.size() * values.size() > max_points) {
        return refuse(fmt::format("a sweep has at most {} runs", max_points));
    }
    std::vector<Point> product;
    for (const Point& point : points) {
        for (const std::uint64_t value : values) apply(product.emplace_back(point), value);
    }
    points = std::move(product);
    return {};
}

Result<> lay_out_sweep(const Arguments& arguments, traffic::Workload workload, Options& options) {
    using app::parse_count, app::parse_size;
    const bool has_size = traffic::find_mode(workload.mode)->has_size;
    Reader read;
    workload.count = read.number({"--count", parse_count, 1, traffic::max_count}, arguments.count);
    workload.offset =
        read.number({"--offset", parse_size, 0, traffic::max_offset}, arguments.offset);
    workload.duration = read.time("--seconds", arguments.seconds,
                                  arguments.count ? 0s : default_duration, 1ms, longest_run);
    workload.warmup = read.time("--warmup", arguments.warmup, workload.warmup, 0s, longest_run);
    workload.timeout = read.time("--timeout", arguments.timeout, workload.timeout,
                                 traffic::min_timeout, traffic::max_timeout);
    const Numbers mix = read.list({"--mix", parse_size, 0, max_payload}, arguments.mix, 8);
    const Numbers sizes = read.list({"--size", parse_size, 0, max_payload}, arguments.size, 8);
    const Numbers depths =
        read.list({"--depth", parse_count, 1, traffic::max_depth}, arguments.depth, 0);
    const Numbers connections =
        read.list({"--conns", parse_count, 1, 127}, arguments.connections, 0);
    const Numbers rates =
        read.list({"--rate", parse_count, 1, static_cast<std::uint64_t>(traffic::max_rate)},
                  arguments.rate, 0);
    const Numbers endpoints = read.list(shards_option, arguments.shards, 1);
    if (!read.status) return read.status;

    workload.sizes.assign(mix.begin(), mix.end());
    if (!has_size) workload.sizes = {0};
    if (workload.targets.size() > traffic::max_targets) return traffic::validate(workload);
    options.endpoints = *std::max_element(endpoints.begin(), endpoints.end());
    std::vector<Point>& points = options.points = {{.workload = std::move(workload)}};
    const auto axis = [&](const Numbers& values, auto apply) {
        if (read.status) read.status = multiply(points, values, apply);
    };
    axis(endpoints, [](Point& point, unsigned value) { point.endpoints = value; });
    axis(connections, [](Point& point, unsigned value) { point.connections = value; });
    axis(depths, [](Point& point, unsigned value) { point.workload.depth = value; });
    axis(rates, [](Point& point, double value) { point.workload.rate = value; });
    if (arguments.size && has_size) {
        axis(sizes, [](Point& point, std::uint32_t value) { point.workload.sizes = {value}; });
    }
    for (const Point& point : points) {
        if (read.status) read.status = traffic::validate(point.workload);
    }
    return read.status;
}

Result<> interpret_serve(const Arguments& arguments, Options& options) {
    options.task = Task::serve;
    if (arguments.words.size() > 1) {
        return refuse(fmt::format("serve takes its NID from --ni, not '{}'", arguments.words[1]));
    }
    if (arguments.csv) return refuse("serve prints a table or --json, not --csv");
    if (!arguments.traffic_options.empty()) {
        return refuse(fmt::format("serve does not take {}: the client chooses the traffic",
                                  arguments.traffic_options.front()));
    }
    Reader read;
    const Numbers endpoints = read.list(shards_option, arguments.shards, 1);
    options.endpoints = *std::max_element(endpoints.begin(), endpoints.end());
    options.serve_for = read.time("--seconds", arguments.seconds, 0s, 1ms, longest_run);
    return read.status;
}

}  // namespace

Result<> interpret(const Arguments& arguments, Options& options) {
    options.format = arguments.json ? Format::json : arguments.csv ? Format::csv : Format::table;
    if (arguments.check_config) {
        options.task = Task::check_config;
        return {};
    }
    if (!arguments.words.empty() && arguments.words.front() == "serve") {
        return interpret_serve(arguments, options);
    }
    traffic::Workload workload = arguments.flags;
    if (auto read = read_command(arguments.words, options, workload); !read) return read;
    return lay_out_sweep(arguments, std::move(workload), options);
}

}  // namespace ulnet::perf
