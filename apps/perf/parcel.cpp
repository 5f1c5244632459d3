#include "perf/parcel.hpp"

#include <iomanip>
#include <sstream>

namespace ulnet::perf {
namespace {

/// Each type's fields are listed once, in `transfer`, which either writes or reads them.
template <class Stream>
class Archive {
public:
    static constexpr bool reading = std::is_same_v<Stream, std::istringstream>;
    Stream stream;

    template <class... Fields>
    void operator()(Fields&... fields) {
        (transfer(fields), ...);
    }

private:
    template <class T>
    void word(T&& value) {
        if constexpr (reading) {
            stream >> value;
        } else {
            stream << value << ' ';
        }
    }

    void transfer(std::integral auto& number) { word(number); }
    void transfer(std::string& text) { word(std::quoted(text)); }

    template <class T>
    void transfer(std::vector<T>& items) {
        std::size_t size = items.size();
        word(size);
        for (std::size_t i = 0; i < size && stream; ++i) {
            transfer(reading ? items.emplace_back() : items[i]);
        }
    }

    template <class T>
    void transfer(std::optional<T>& value) {
        bool present = value.has_value();
        word(present);
        if (present) transfer(value ? *value : value.emplace());
    }

    void transfer(LcoreStatus& lcore) { (*this)(lcore.shard, lcore.cpus, lcore.numa_node); }
    void transfer(Endpoint& endpoint) {
        (*this)(endpoint.nid.value, endpoint.service, endpoint.driver, endpoint.device,
                endpoint.device_numa_node, endpoint.lcores);
    }
    void transfer(Site& site) { (*this)(site.host, site.kernel, site.cpu, site.endpoints); }
    void transfer(Error& error) { transfer(error.message); }
    void transfer(std::pair<std::size_t, std::uint64_t>& pair) { (*this)(pair.first, pair.second); }

    void transfer(traffic::Histogram& histogram) {
        std::vector<std::pair<std::size_t, std::uint64_t>> used;
        for (std::size_t i = 0; i < histogram.buckets.size(); ++i) {
            if (histogram.buckets[i] != 0) used.emplace_back(i, histogram.buckets[i]);
        }
        (*this)(used, histogram.count, histogram.sum, histogram.max);
        if (!used.empty()) histogram.buckets.resize(traffic::Histogram::bucket_count);
        for (const auto& [bucket, count] : used) {
            histogram.buckets[bucket % traffic::Histogram::bucket_count] = count;
        }
    }

    void transfer(Link& link) {
        traffic::Reading& reading = link.reading;
        Tick::rep elapsed = reading.elapsed.count();
        (*this)(link.from, link.to, link.endpoint, reading.shard, reading.remote_shard,
                reading.messages, reading.bytes, reading.errors, elapsed, reading.latency,
                reading.failure);
        reading.elapsed = Tick{elapsed};
    }

    void transfer(Measurement& measurement) {
        (*this)(measurement.links, measurement.point.workload.depth, measurement.point.connections);
        for_each_counter([this](const char*, auto& count) { this->word(count); },
                         measurement.counters);
    }
};

template <class T>
std::string write(T value) {
    Archive<std::ostringstream> archive;
    std::string release = version();
    archive(release, value);
    return archive.stream.str();
}

template <class T>
Result<> read(const std::string& text, T& value) {
    Archive<std::istringstream> archive{std::istringstream{text}};
    std::string release;
    archive(release);
    if (release == version()) archive(value);
    if (release == version() && archive.stream) return {};
    return fail(Errc::malformed, "the ranks do not all run the same release of ulnet-perf");
}

}  // namespace

std::string pack(const Site& site) { return write(site); }
std::string pack(const Measurement& measurement) { return write(measurement); }

Result<> unpack(const std::string& text, Site& site) { return read(text, site); }
Result<> unpack(const std::string& text, Measurement& measurement) {
    return read(text, measurement);
}

}  // namespace ulnet::perf
