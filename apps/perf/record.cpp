#include "perf/record.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "perf/outliers.hpp"

namespace ulnet::perf {
namespace {

using Json = nlohmann::ordered_json;

template <class Range, class Convert>
Json array_of(const Range& items, Convert convert) {
    Json array = Json::array();
    for (const auto& item : items) array.push_back(convert(item));
    return array;
}

Json seconds(Tick time) { return std::chrono::duration<double>{time}.count(); }
Json unless(bool absent, Json value) { return absent ? Json{} : std::move(value); }

std::string dump(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json describe(const Counters& counters) {
    Json json;
    for_each_counter([&](const char* name, auto count) { json[name] = count; }, counters);
    return json;
}

Json describe_lcore(const LcoreStatus& lcore) {
    return {{"role", lcore.shard < 0 ? "management" : "shard"},
            {"shard", unless(lcore.shard < 0, lcore.shard)},
            {"cpus", lcore.cpus},
            {"numa_node", lcore.numa_node}};
}

Json describe_endpoint(const Endpoint& endpoint) {
    return {{"nid", to_string(endpoint.nid)},
            {"service", endpoint.service},
            {"driver", endpoint.driver},
            {"device", endpoint.device},
            {"device_numa_node", endpoint.device_numa_node},
            {"lcores", array_of(endpoint.lcores, describe_lcore)}};
}

Json describe_site(const Site& site) {
    return {{"host", site.host},
            {"kernel", site.kernel},
            {"cpu", site.cpu},
            {"endpoints", array_of(site.endpoints, describe_endpoint)}};
}

Json describe_setting(const Options& options, std::span<const Site> sites) {
    return {{"versions",
             {{"ulnet", version()}, {"dpdk", ULNET_DPDK_VERSION}, {"compiler", ULNET_COMPILER}}},
            {"command_line", options.command_line},
            {"placement", array_of(sites, describe_site)}};
}

Json describe_inputs(const Options& options, const Point& point) {
    const traffic::Workload& workload = point.workload;
    const bool mixed = workload.sizes.size() > 1, cluster = options.pattern != nullptr;
    return {{"mode", workload.mode},
            {"pattern", cluster ? Json(options.pattern->name) : Json{}},
            {"targets",
             unless(cluster, array_of(workload.targets, [](Nid nid) { return to_string(nid); }))},
            {"size", unless(mixed, workload.sizes.front())},
            {"mix", unless(!mixed, workload.sizes)},
            {"depth", workload.depth},
            {"conns", point.connections},
            {"shards", point.endpoints},
            {"rate", unless(workload.rate == 0, workload.rate)},
            {"count", unless(workload.count == 0, workload.count)},
            {"seconds", unless(workload.duration == Tick{0}, seconds(workload.duration))},
            {"warmup", seconds(workload.warmup)},
            {"offset", workload.offset},
            {"verify", workload.verify},
            {"ack", workload.ack},
            {"bidirectional", workload.bidirectional},
            {"cold", workload.cold},
            {"malloc", workload.user_memory}};
}

Json describe(const traffic::Reading& reading) {
    Json json{{"messages", reading.messages},
              {"bytes", reading.bytes},
              {"errors", reading.errors},
              {"elapsed_s", seconds(reading.elapsed)},
              {"messages_per_s", reading.messages_per_s()},
              {"bytes_per_s", reading.bytes_per_s()}};
    if (const traffic::Histogram& latency = reading.latency; !latency.empty()) {
        json["latency_ns"] = {{"mean", latency.mean()},
                              {"p50", latency.percentile(0.5)},
                              {"p90", latency.percentile(0.9)},
                              {"p99", latency.percentile(0.99)},
                              {"p999", latency.percentile(0.999)},
                              {"max", latency.max},
                              {"samples", latency.count}};
    }
    if (reading.failure) json["failure"] = reading.failure->message;
    return json;
}

Json describe_link(const Link& link) {
    const auto& remote = link.reading.remote_shard;
    Json json{{"from", link.from},
              {"to", link.to},
              {"endpoint", link.endpoint},
              {"shard", link.reading.shard},
              {"remote_shard", remote ? Json(*remote) : Json{}}};
    json.update(describe(link.reading));
    return json;
}

Json describe_outlier(const Outlier& outlier) {
    return {{"from", unless(outlier.from.empty(), outlier.from)},
            {"to", unless(outlier.to.empty(), outlier.to)},
            {"share_of_median", outlier.share}};
}

Json describe_run(const Options& options, const Measurement& measurement) {
    Json json = describe_inputs(options, measurement.point);
    json.update(describe(total(measurement.links)));
    json["links"] = array_of(measurement.links, describe_link);
    json["slow"] = array_of(find_outliers(measurement), describe_outlier);
    json["counters"] = describe(measurement.counters);
    return json;
}

std::string csv_text(const Json& value) {
    if (!value.is_array()) {
        return value.is_null() ? "" : value.is_string() ? value.get<std::string>() : dump(value);
    }
    std::vector<std::string> items;
    for (const Json& item : value) items.push_back(csv_text(item));
    return fmt::format("{}", fmt::join(items, " "));
}

std::string csv_field(const Json& value) {
    std::string text = csv_text(value);
    // A spreadsheet would run text that begins like a formula.
    if (!value.is_number() && text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
    if (text.find_first_of(",\"\r\n") == text.npos) return text;
    std::string quoted = "\"";
    for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
    return quoted + '"';
}

Json csv_row(const Record& record, const Measurement& measurement, const Link* link) {
    Json row = describe_inputs(record.options, measurement.point);
    row.erase("targets");
    const Json result = link != nullptr ? describe_link(*link) : describe(total(measurement.links));
    row["row"] = link != nullptr && measurement.links.size() > 1 ? "link" : "sum";
    for (const char* name : {"from", "to", "endpoint", "messages", "bytes", "errors", "elapsed_s",
                             "messages_per_s", "bytes_per_s", "failure"}) {
        row[name] = result.value(name, Json{});
    }
    for (const char* name : {"mean", "p50", "p90", "p99", "p999", "max"}) {
        row[fmt::format("latency_{}_ns", name)] =
            result.value("latency_ns", Json::object()).value(name, Json{});
    }

    std::size_t rank = record.sites.size() - 1;
    while (rank != 0 && (link == nullptr || link->from != rank_name(rank))) --rank;
    const Site& site = record.sites[rank];
    Json cpus = Json::array(), numa_nodes = Json::array();
    for (unsigned index = 0; index < measurement.point.endpoints; ++index) {
        if (link != nullptr && index != link->endpoint) continue;
        for (const LcoreStatus& lcore : site.endpoints.at(index).lcores) {
            if (lcore.shard < 0) continue;
            cpus.push_back(lcore.cpus);
            numa_nodes.push_back(lcore.numa_node);
        }
    }
    row.update({{"host", site.host},
                {"cpu", site.cpu},
                {"shard_cpus", cpus},
                {"shard_numa_nodes", numa_nodes},
                {"driver", site.endpoints.at(0).driver},
                {"device", site.endpoints.at(0).device},
                {"device_numa_node", site.endpoints.at(0).device_numa_node},
                {"kernel", site.kernel},
                {"ulnet", version()},
                {"dpdk", ULNET_DPDK_VERSION},
                {"compiler", ULNET_COMPILER},
                {"command_line", record.options.command_line}});
    return row;
}

}  // namespace

std::string to_json(const Record& record) {
    const auto describe_one = [&](const Measurement& measurement) {
        return describe_run(record.options, measurement);
    };
    Json json = record.options.points.size() == 1
                    ? describe_one(record.measurements.front())
                    : Json{{"runs", array_of(record.measurements, describe_one)}};
    json["complete"] = record.complete;
    json.update(describe_setting(record.options, record.sites));
    return dump(json) + '\n';
}

std::string to_csv(const Record& record) {
    std::string text;
    const auto add_row = [&](const Json& row) {
        std::vector<std::string> names, fields;
        for (const auto& item : row.items()) {
            names.push_back(item.key());
            fields.push_back(csv_field(item.value()));
        }
        if (text.empty()) text = fmt::format("{}\n", fmt::join(names, ","));
        text += fmt::format("{}\n", fmt::join(fields, ","));
    };
    for (const Measurement& measurement : record.measurements) {
        if (measurement.links.size() > 1) add_row(csv_row(record, measurement, nullptr));
        for (const Link& link : measurement.links) add_row(csv_row(record, measurement, &link));
    }
    return text;
}

std::string to_json(const Options& options, const Site& site,
                    const std::vector<std::vector<traffic::Served>>& served,
                    const Counters& counters) {
    Json json{{"mode", "serve"}}, shards = Json::array();
    for (std::size_t endpoint = 0; endpoint < served.size(); ++endpoint) {
        for (std::size_t shard = 0; shard < served[endpoint].size(); ++shard) {
            const traffic::Served& own = served[endpoint][shard];
            const Json counts{{"sessions", own.sessions},
                              {"messages", own.messages},
                              {"bytes", own.bytes},
                              {"errors", own.errors}};
            for (const auto& item : counts.items()) {
                json[item.key()] =
                    json.value(item.key(), std::uint64_t{0}) + item.value().get<std::uint64_t>();
            }
            shards.push_back({{"endpoint", endpoint}, {"shard", shard}});
            shards.back().update(counts);
        }
    }
    json["shards"] = shards;
    json["counters"] = describe(counters);
    json.update(describe_setting(options, {&site, 1}));
    return dump(json) + '\n';
}

}  // namespace ulnet::perf
