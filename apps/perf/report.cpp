#include "perf/report.hpp"

#include <cerrno>
#include <cstring>

#include <fmt/format.h>

#include "common/signals.hpp"
#include "common/units.hpp"
#include "perf/outliers.hpp"
#include "perf/record.hpp"

namespace ulnet::perf {
namespace {

/// Past these, people are better served by the JSON and a plot.
constexpr std::size_t most_rows = 256, most_remarks = 10;

constexpr const char* inputs_format = "{:>7} {:>5} {:>5} {:>6}";
constexpr const char* results_format = " {:>11} {:>10} {:>10} {:>6} {:>8} {:>8} {:>8} {:>8}";

void print_line(std::FILE* file, std::string line) {
    line.erase(line.find_last_not_of(' ') + 1);
    std::fputs((line + '\n').c_str(), file);
    std::fflush(file);
}

std::string format_results(const traffic::Reading& reading) {
    const auto percentile = [&](double share) -> std::string {
        if (reading.latency.empty()) return "-";
        return app::format_time(static_cast<double>(share < 1 ? reading.latency.percentile(share)
                                                              : reading.latency.max));
    };
    return fmt::format(results_format, reading.messages,
                       app::format_scaled(reading.messages_per_s()),
                       app::format_scaled(reading.bytes_per_s(), "B/s"), reading.errors,
                       percentile(0.5), percentile(0.99), percentile(0.999), percentile(1));
}

std::string describe_traffic(const traffic::Workload& workload) {
    std::vector<std::string> words{workload.mode};
    for (const auto& [set, word] : {std::pair{workload.ack, "acknowledged"},
                                    {workload.bidirectional, "both ways"},
                                    {workload.verify, "verified"},
                                    {workload.cold, "cold buffers"},
                                    {workload.user_memory, "malloc memory"}}) {
        if (set) words.emplace_back(word);
    }
    if (workload.sizes.size() > 1) {
        words.push_back(fmt::format("sizes {} in turn", fmt::join(workload.sizes, " ")));
    }
    return fmt::format("{}", fmt::join(words, ", "));
}

std::string shard_cpus(const Site& site) {
    std::vector<std::string> cpus;
    for (const Endpoint& endpoint : site.endpoints) {
        for (const LcoreStatus& lcore : endpoint.lcores) {
            if (lcore.shard >= 0) cpus.push_back(lcore.cpus);
        }
    }
    return fmt::format("CPU {}", fmt::join(cpus, ", "));
}

}  // namespace

Report::Report(const Options& options, std::vector<Site> sites)
    : options_{options},
      sites_{std::move(sites)},
      table_{options.format == Format::table ? stdout : stderr} {}

void Report::add(Measurement measurement) {
    const traffic::Reading sum = total(measurement.links);
    if (sum.messages != 0 || !sum.failure) {
        if (measurements_.empty()) print_heading(measurement);
        print_rows(measurement);
        print_outliers(measurement);
    }
    std::size_t failures = 0;
    for (const Link& link : measurement.links) {
        if (!link.reading.failure || ++failures > most_remarks) continue;
        const std::string ends = fmt::format("{} to {}: ", locate(link.from), locate(link.to));
        app::complain((options_.pattern != nullptr ? ends : "") + link.reading.failure->message);
    }
    if (failures > most_remarks) app::complain(fmt::format("{} links failed in all", failures));
    if (failures == 0 && sum.errors != 0) app::complain(fmt::format("{} errors", sum.errors));
    failed_ = failed_ || failures != 0 || sum.errors != 0;
    measurements_.push_back(std::move(measurement));
}

int Report::finish(const Result<>& ending) {
    int status = failed_ ? app::exit_failure : app::exit_success;
    if (!ending) status = app::exit_status_for(ending.error());
    if (measurements_.empty()) return status;
    const Record record{options_, sites_, measurements_, status == app::exit_success};
    const int printed = print_result(options_.format == Format::json  ? to_json(record)
                                     : options_.format == Format::csv ? to_csv(record)
                                                                      : "");
    return std::max(status, printed);
}

void Report::print_heading(const Measurement& first) const {
    const traffic::Workload& workload = first.point.workload;
    const Site& site = sites_.front();
    const std::string where =
        options_.pattern != nullptr
            ? fmt::format("{} among {} ranks", options_.pattern->name, sites_.size())
            : fmt::format("{} on {} to {}", first.links.front().from, shard_cpus(site),
                          workload.targets.size() == 1
                              ? first.links.front().to
                              : fmt::format("{} targets", workload.targets.size()));
    print_line(table_, fmt::format("{}: {}, {} driver{}", describe_traffic(workload), where,
                                   site.endpoints.front().driver,
                                   workload.mode == "pingpong" ? "; half round trips" : ""));
    print_line(table_, fmt::format(inputs_format, "size", "depth", "conns", "shards") +
                           (workload.rate != 0 ? "  offered" : "") +
                           fmt::format(results_format, "messages", "messages/s", "bandwidth",
                                       "errors", "p50", "p99", "p99.9", "max"));
}

void Report::print_rows(const Measurement& measurement) const {
    const auto& [point, links, counters] = measurement;
    const traffic::Workload& workload = point.workload;
    std::string inputs = fmt::format(
        inputs_format, workload.sizes.size() > 1 ? "mixed" : app::format_size(workload.sizes[0]),
        workload.depth, point.connections, point.endpoints);
    if (workload.rate != 0) inputs += fmt::format(" {:>8}", app::format_scaled(workload.rate));
    const auto row = [&](const traffic::Reading& reading, const std::string& label) {
        print_line(table_, fmt::format("{}{}  {}", inputs, format_results(reading), label));
        inputs.assign(inputs.size(), ' ');
    };

    row(total(links), links.size() > 1 ? "sum" : "");
    if (options_.pattern != nullptr) {
        for (std::size_t rank = 0; rank < std::min(sites_.size(), most_rows); ++rank) {
            const std::string name = rank_name(rank);
            const auto sent = total(links, [&](const Link& link) { return link.from == name; });
            if (sent.messages + sent.errors != 0) row(sent, "from " + locate(name));
        }
    } else if (links.size() > 1 && links.size() <= most_rows) {
        for (const Link& link : links) {
            const std::string which =
                point.endpoints > 1 ? fmt::format(", endpoint {}", link.endpoint) : "";
            row(link.reading, fmt::format("{} to {}{}", link.from, link.to, which));
        }
    }
}

void Report::print_outliers(const Measurement& measurement) const {
    const std::vector<Outlier> outliers = find_outliers(measurement);
    for (const auto& [from, to, share] :
         std::span{outliers}.first(std::min(outliers.size(), most_remarks))) {
        const std::string what = to.empty()     ? "node: traffic from " + locate(from)
                                 : from.empty() ? "node: traffic to " + locate(to)
                                                : "link: " + locate(from) + " to " + locate(to);
        print_line(table_, fmt::format("slow {} has {:.0f}% of the median link's speed", what,
                                       100 * share));
    }
    if (outliers.size() > most_remarks) {
        print_line(table_, fmt::format("and {} more", outliers.size() - most_remarks));
    } else if (outliers.empty() && options_.pattern != nullptr) {
        print_line(table_, fmt::format("no node or link has under {:.0f}% of the median's speed",
                                       100 * slow_share));
    }
}

std::string Report::locate(const std::string& node) const {
    for (std::size_t rank = 0; rank < sites_.size(); ++rank) {
        if (node == rank_name(rank)) return describe_rank(rank, sites_[rank]);
    }
    return node;
}

int print_result(std::string_view text) {
    std::fwrite(text.data(), 1, text.size(), stdout);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return app::exit_success;
    app::complain(fmt::format("cannot write the results: {}", std::strerror(errno)));
    return app::exit_failure;
}

Result<> uninterrupted() {
    if (app::stop_signal() == 0) return {};
    return fail(Errc::cancelled, "interrupted");
}

}  // namespace ulnet::perf
