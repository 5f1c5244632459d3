#include "runtime/eal/observer.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/log.hpp"
#include "runtime/survey.hpp"

namespace ulnet::runtime {
namespace {

/// A count below its baseline belongs to something that has been made anew since.
void rebase(std::uint64_t& count, std::uint64_t baseline) {
    if (count >= baseline) count -= baseline;
}

/// Calls `subtract(row, earlier)` for each row that has an earlier one with the same key.
template <class Row, class Key, class Subtract>
void rebase_rows(std::vector<Row>& rows, const std::vector<Row>& baseline, const Key& key,
                 const Subtract& subtract) {
    std::map<std::invoke_result_t<Key, const Row&>, const Row*> earlier;
    for (const Row& row : baseline) earlier.emplace(key(row), &row);
    for (Row& row : rows) {
        if (const auto found = earlier.find(key(row)); found != earlier.end()) {
            subtract(row, *found->second);
        }
    }
}

void rebase_status(Status& status, const Status& baseline) {
    rebase_rows(
        status.shards, baseline.shards, [](const auto& row) { return row.index; },
        [](ShardStatus& row, const ShardStatus& earlier) {
            for_each_counter([](const char*, auto& count, auto base) { rebase(count, base); },
                             row.counters, earlier.counters);
        });
    rebase_rows(
        status.paths, baseline.paths,
        [](const auto& row) {
            return std::tuple{row.local, row.remote, row.shard};
        },
        [](PathStatus& row, const PathStatus& earlier) {
            rebase(row.sent, earlier.sent);
            rebase(row.received, earlier.received);
        });
    rebase_rows(
        status.connections, baseline.connections, [](const auto& row) { return row.id; },
        [](ConnectionStatus& row, const ConnectionStatus& earlier) {
            rebase(row.frames_sent, earlier.frames_sent);
            rebase(row.frames_received, earlier.frames_received);
        });
    rebase_rows(
        status.interfaces, baseline.interfaces, [](const auto& row) { return row.nid; },
        [](InterfaceStatus& row, const InterfaceStatus& earlier) {
            rebase_rows(
                row.device_counters, earlier.device_counters,
                [](const auto& counter) { return counter.first; },
                [](auto& counter, const auto& base) { rebase(counter.second, base.second); });
        });
}

double share_of(Tick busy, Tick elapsed) {
    return std::min(1.0, std::chrono::duration<double>{busy} / std::max(elapsed, Tick{1}));
}

}  // namespace

Observer::Picture Observer::take_picture() {
    Picture picture;
    const std::size_t rows = engine_.manage([&](Management& management) {
        management.describe(picture.status);
        return management.survey_rows();
    });

    std::vector<std::shared_ptr<Survey>> surveys;
    std::vector<Chore> chores;
    for (unsigned index = 0; index < engine_.shard_count(); ++index) {
        const auto survey = surveys.emplace_back(std::make_shared<Survey>(rows));
        chores.push_back({index, [survey](ShardCore& shard) { return survey->run(shard); }});
    }
    const std::vector<bool> answered =
        engine_.perform(std::move(chores), std::chrono::steady_clock::now() + Engine::patience);
    for (unsigned index = 0; index < surveys.size(); ++index) {
        if (answered[index]) {
            surveys[index]->append_to(picture.status);
        } else {
            log::warning("shard %u is not being polled, so the status lacks its peers", index);
            picture.status.shards.push_back(
                {.index = index, .counters = engine_.shard(index).counters()});
        }
    }
    picture.time = engine_.host().read_clock();
    picture.management_busy = engine_.loop()->busy_time();
    return picture;
}

Status Observer::status() {
    Picture picture = take_picture();
    Status& status = picture.status;
    const std::lock_guard guard{mutex_};
    rebase_status(status, baseline_.status);

    const Tick elapsed = picture.time - baseline_.time;
    status.lcores = engine_.lcores();
    status.lcores.front().busy_share =
        share_of(picture.management_busy - baseline_.management_busy, elapsed);
    for (const ShardStatus& shard : status.shards) {
        status.lcores[shard.index + 1].busy_share = share_of(Tick{shard.counters.busy_ns}, elapsed);
    }
    return std::move(status);
}

void Observer::clear() {
    engine_.manage([](Management& management) { management.clear_statistics(); });
    Picture picture = take_picture();
    const std::lock_guard guard{mutex_};
    baseline_ = std::move(picture);
}

}  // namespace ulnet::runtime
