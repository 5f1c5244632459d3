#include "perf/outliers.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace ulnet::perf {
namespace {

using Ends = std::pair<std::string, std::string>;

/// The upper one, so that of two links the slower stands out.
double median(std::vector<double> values) {
    const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
    std::nth_element(values.begin(), middle, values.end());
    return *middle;
}

std::map<Ends, double> speeds_of(const Measurement& measurement) {
    std::map<Ends, traffic::Reading> sums;
    for (const Link& link : measurement.links) sums[{link.from, link.to}].add(link.reading);
    std::map<Ends, double> speeds;
    for (const auto& [ends, sum] : sums) {
        const bool paced = measurement.point.workload.rate != 0;
        if (sum.failure || (paced && sum.latency.empty())) continue;
        speeds[ends] =
            paced ? 1 / static_cast<double>(sum.latency.percentile(0.5) + 1) : sum.messages_per_s();
    }
    return speeds;
}

void sort_slowest_first(std::vector<Outlier>& outliers) {
    std::stable_sort(outliers.begin(), outliers.end(),
                     [](const Outlier& a, const Outlier& b) { return a.share < b.share; });
}

}  // namespace

std::vector<Outlier> find_outliers(const Measurement& measurement) {
    const std::map<Ends, double> speeds = speeds_of(measurement);
    std::vector<double> all;
    std::map<Ends, std::vector<double>> by_node;
    for (const auto& [ends, speed] : speeds) {
        all.push_back(speed);
        by_node[{ends.first, ""}].push_back(speed);
        by_node[{"", ends.second}].push_back(speed);
    }
    const double typical = all.empty() ? 0 : median(all);
    if (typical == 0) return {};

    std::vector<Outlier> nodes, links;
    std::set<Ends> blamed;
    for (const auto& [ends, own] : by_node) {
        // With one link, there is no telling the node from the link.
        if (own.size() < 2 || median(own) >= slow_share * typical) continue;
        nodes.push_back({ends.first, ends.second, median(own) / typical});
        blamed.insert(ends);
    }
    for (const auto& [ends, speed] : speeds) {
        if (blamed.contains({ends.first, ""}) || blamed.contains({"", ends.second})) continue;
        if (speed < slow_share * typical)
            links.push_back({ends.first, ends.second, speed / typical});
    }
    sort_slowest_first(nodes);
    sort_slowest_first(links);
    nodes.insert(nodes.end(), links.begin(), links.end());
    return nodes;
}

}  // namespace ulnet::perf
