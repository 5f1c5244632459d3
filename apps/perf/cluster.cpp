#include <algorithm>
#include <thread>

#include <fmt/format.h>

#include "perf/commands.hpp"
#include "perf/job.hpp"
#include "perf/measure.hpp"
#include "perf/parcel.hpp"
#include "perf/report.hpp"
#include "perf/roster.hpp"

namespace ulnet::perf {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// How much longer than the timeout the ranks may take to start.
constexpr Tick start_allowance = 20s;
constexpr Tick blame_delay = 1s;

/// One rank's part in a sweep. Rank 0 reports for all.
///
/// A launcher need not tell the others that a rank has died, and cannot know that one has hung, so
/// each rank keeps pinging the next.
class Rank {
public:
    Rank(const Options& options, Job& job)
        : options_{options}, job_{job}, timeout_{options.points.front().workload.timeout} {}

    int run(const Settings& settings) {
        if (auto started = start(settings); !started) return give_up(started.error());
        if (auto valid = check_groups(); !valid) {
            return job_.rank == 0 ? app::exit_status_for(valid.error()) : app::exit_usage;
        }
        choose_partners();
        std::optional<Report> report;
        if (job_.rank == 0) report.emplace(options_, sites_);

        for (const Point& point : options_.points) {
            auto whole = measure_own(point).and_then(
                [&](const Measurement& own) { return gather(point, own); });
            if (!whole) {
                if (report) report->finish(fail(whole.error()));
                return report ? abort(whole.error()) : give_up(whole.error());
            }
            if (report) report->add(std::move(*whole));
            // This also starts the next run together, however long the printing took.
            const auto verdict = share(report && report->failed() ? "stop" : "go");
            if (!verdict) return give_up(verdict.error());
            if (job_.fetch(0, *verdict) != "go") break;
        }
        return report ? report->finish({}) : app::exit_success;
    }

private:
    Result<> start(Settings settings) {
        const Seat seat{job_.name, job_.local_rank, job_.local_size, options_.endpoints};
        const HostFacts host = HostFacts::local();
        for (InterfaceSettings& interface : settings.interfaces) {
            auto own = take_seat(interface, seat, host);
            if (!own) return fail(own.error());
            interface = std::move(*own);
        }
        auto endpoints = Endpoints::start(settings, options_);
        if (!endpoints) return fail(endpoints.error());
        endpoints_ = std::move(*endpoints);
        if (auto serving = endpoints_.serve(); !serving) return serving;

        const auto key =
            share(pack(endpoints_.describe()), Clock::now() + timeout_ + start_allowance);
        if (!key) return fail(key.error());
        sites_.resize(job_.size);
        for (unsigned rank = 0; rank < job_.size; ++rank) {
            if (auto read = receive(rank, *key, sites_[rank]); !read) return read;
        }
        return {};
    }

    /// Every rank comes to the same conclusion.
    Result<> check_groups() const {
        const Pattern& pattern = *options_.pattern;
        for (unsigned rank = 0; rank < job_.size; ++rank) {
            const std::size_t size = group_of(rank, sites_).size();
            if (size > 1 && size % pattern.multiple == 0) continue;
            std::string problem = fmt::format("{} needs {} ranks", pattern.name,
                                              size == 1 ? "at least two" : "an even number of");
            if (size != job_.size) {
                problem += fmt::format(
                    " that reach each other, but {} reaches {} others; use an o2ib interface with "
                    "an address for each rank of its host, or as many ranks on every host",
                    describe_rank(rank, sites_[rank]), size - 1);
            }
            return fail(Errc::invalid_argument, std::move(problem));
        }
        return {};
    }

    void choose_partners() {
        const std::vector<unsigned> group = group_of(job_.rank, sites_);
        const unsigned size = group.size();
        const unsigned place = std::find(group.begin(), group.end(), job_.rank) - group.begin();
        for (unsigned other = 0; other < size; ++other) {
            if (other != place && options_.pattern->sends(place, other, size)) {
                targets_.push_back(group[other]);
            }
        }
        // One sender speaks for all.
        const unsigned speaker = options_.pattern->sends(0, size / 2, size) ? 0 : 1;
        shows_progress_ = group.front() == 0 && place == speaker;
        watched_ = group[(place + 1) % size];
    }

    Result<Measurement> measure_own(Point point) {
        if (targets_.empty()) return Measurement{};
        point.workload.targets.clear();
        for (const unsigned rank : targets_) point.workload.targets.push_back(nid_of(rank));
        auto own = measure(endpoints_, point, {shows_progress_, [this] { return watch(); }});
        for (std::size_t i = 0; own && i < own->links.size(); ++i) {
            own->links[i].from = rank_name(job_.rank);
            own->links[i].to = rank_name(targets_[i % targets_.size()]);
        }
        return own;
    }

    /// Only rank 0 gets the links.
    Result<Measurement> gather(const Point& point, const Measurement& own) {
        const auto key = share(pack(own));
        if (!key) return fail(key.error());
        Measurement whole{.point = point};
        for (unsigned rank = 0; job_.rank == 0 && rank < job_.size; ++rank) {
            Measurement part;
            if (auto read = receive(rank, *key, part); !read) return fail(read.error());
            if (part.links.empty()) continue;
            whole.point.workload.depth = part.point.workload.depth;
            whole.point.connections = part.point.connections;
            std::move(part.links.begin(), part.links.end(), std::back_inserter(whole.links));
            add(whole.counters, part.counters);
        }
        return whole;
    }

    /// Waits for every rank to do the same, and returns the key to fetch their texts by.
    Result<std::string> share(const std::string& text,
                              Clock::time_point deadline = Clock::time_point::max()) {
        const std::string key = fmt::format("ulnet-perf.{}", exchanges_++);
        if (auto published = job_.publish(key, text); !published) return fail(published.error());
        for (;;) {
            const auto met = job_.await(200ms);
            if (met.value_or(false)) return key;
            if (auto alive = watch(); !alive) {
                // A rank that has passed the last barrier is free to go.
                if (met && job_.await(200ms).value_or(false)) return key;
                return fail(alive.error());
            }
            if (!met) return await_blame(met.error());
            if (Clock::now() >= deadline) return fail(Errc::timed_out, name_absentees(key));
        }
    }

    /// A barrier that breaks does not say whose fault that is, so the rank that knows goes first.
    static tl::unexpected<Error> await_blame(const Error& error) {
        std::this_thread::sleep_for(blame_delay);
        return fail(error);
    }

    template <class T>
    Result<> receive(unsigned rank, const std::string& key, T& value) {
        if (const auto text = job_.fetch(rank, key)) return unpack(*text, value);
        return fail(Errc::unreachable, name_absentees(key));
    }

    std::string name_absentees(const std::string& key) {
        std::vector<std::string> names;
        for (unsigned rank = 0; rank < job_.size; ++rank) {
            if (!job_.fetch(rank, key)) names.push_back(rank_name(rank));
        }
        return fmt::format("nothing was heard from {}", fmt::join(names, ", "));
    }

    Result<> watch() {
        const Errc silence = watched_ ? probe(nid_of(*watched_)) : Errc::ok;
        if (silence == Errc::ok) return uninterrupted();
        return fail(Errc::unreachable,
                    fmt::format("{} has died or hung: {}",
                                describe_rank(*watched_, sites_[*watched_]), describe(silence)));
    }

    Errc probe(Nid peer) {
        Node& node = endpoints_[0];
        // A sweep over connections closes them on purpose.
        const bool steady = options_.points.front().connections == 0;
        // A ping would wait seconds for the peer to come back, and the launcher would not.
        if (steady && node.counters().connections_closed != 0 && has_lost(node.status(), peer)) {
            return Errc::disconnected;
        }
        const auto patience = std::chrono::ceil<std::chrono::milliseconds>(timeout_);
        auto answer = node.ping(peer, patience);
        if (!answer && !steady) answer = node.ping(peer, patience);
        answered_ = answer.has_value();
        return answer ? Errc::ok : answer.error().code;
    }

    bool has_lost(const Status& status, Nid peer) const {
        const auto leads_there = [&](const ConnectionStatus& connection) {
            return connection.remote == peer && connection.state == ConnectionState::established;
        };
        return answered_ &&
               std::none_of(status.connections.begin(), status.connections.end(), leads_there);
    }

    Nid nid_of(unsigned rank) const { return sites_[rank].endpoints.at(0).nid; }

    int give_up(const Error& error) {
        if (error.code != Errc::cancelled) {
            app::complain(fmt::format("{}: {}", rank_name(job_.rank), error.message));
        }
        return abort(error);
    }

    int abort(const Error& error) {
        const int status =
            error.code == Errc::invalid_argument ? app::exit_usage : app::exit_failure;
        if (error.code != Errc::cancelled) job_.abort(status, error.message);
        // Until the others have heard too, this rank's going would look like the cause.
        std::this_thread::sleep_for(blame_delay);
        return status;
    }

    const Options& options_;
    Job& job_;
    const Tick timeout_;
    Endpoints endpoints_;
    std::vector<Site> sites_;
    std::vector<unsigned> targets_;
    std::optional<unsigned> watched_;
    bool answered_ = false, shows_progress_ = false;
    unsigned exchanges_ = 0;
};

}  // namespace

int run_cluster(const Options& options, const Settings& settings) {
    const auto job = Job::join();
    if (!job) return app::exit_status_for(job.error());
    return Rank{options, **job}.run(settings);
}

}  // namespace ulnet::perf
