#include "runtime/survey.hpp"

namespace ulnet::runtime {
namespace {

constexpr unsigned paths_per_pass = 32;

template <class Row>
void add_if_room(std::vector<Row>& rows, const Row& row) noexcept {
    if (rows.size() < rows.capacity()) rows.push_back(row);
}

unsigned count(const auto& items) noexcept { return items.size(); }

unsigned messages_in(const List<lnd::Carried>& awaiting) noexcept {
    unsigned total = 0;
    for (const lnd::Carried& each : awaiting) {
        total +=
            each.is_transfer ? 1 : std::popcount(static_cast<const lnet::Batch&>(each).pending);
    }
    return total;
}

ConnectionStatus status_of(const lnd::Connection& connection, unsigned shard) noexcept {
    return {.id = connection.id,
            .local = connection.local,
            .remote = connection.remote,
            .shard = shard,
            .state = connection.state,
            .dialled = connection.dialled,
            .packed = connection.packed,
            .version = connection.version_1() ? 1U : 2U,
            .depth = connection.terms.depth,
            .max_fragments = connection.terms.max_fragments,
            .credits = connection.credits,
            .reserved_credits = connection.reserved,
            .owed_credits = connection.owed,
            .sends_in_flight = connection.uncompleted(),
            .answers_waiting = count(connection.answers),
            .sinks_waiting = count(connection.sinks),
            .rendezvous = count(connection.rendezvous),
            .frames_held = count(connection.held),
            .frames_sent = connection.frames_sent,
            .frames_received = connection.frames_received};
}

}  // namespace

Survey::Survey(std::size_t rows) {
    shard_.pools.reserve(lnet::Stack::pool_count);
    paths_.reserve(rows);
    connections_.reserve(rows);
    routes_.reserve(max_routes);
}

void Survey::note(const lnet::Path& path) noexcept {
    const lnet::Peer& peer = *path.peer;
    if (peer.place == lnet::Peer::Place::elsewhere && path.unused()) return;
    add_if_room(paths_, {.local = path.local,
                         .remote = path.remote,
                         .primary = peer.primary->nid,
                         .shard = shard_.index,
                         .health = path.health,
                         .discovered = peer.node().answered,
                         .multi_rail = peer.node().multi_rail,
                         .connections = count(path.connections),
                         .backlog = path.backlog_size + count(peer.held),
                         .waiting = path.backlog.empty() ? Waiting::nothing : path.waiting,
                         .delayed = path.delayed,
                         .awaiting_response = messages_in(path.awaiting),
                         .sent = path.sent,
                         .received = path.received});
    for (const lnd::Connection& connection : path.adopted) {
        add_if_room(connections_, status_of(connection, shard_.index));
    }
}

void Survey::note_shard(ShardCore& shard) noexcept {
    lnet::Stack& stack = shard.stack();
    shard_.counters = shard.counters();
    for (const PoolBase* pool : stack.pools()) shard_.pools.push_back(pool->status());
    shard_.ready = stack.engine.ready_links();
    shard_.delayed = stack.engine.delayed_links();
    shard_.lazy_messages = stack.responder.waiting_count();
    if (shard_.index != 0) return;
    for (const lnet::Routes::Route& route : stack.routes.all()) {
        routes_.push_back({route.settings, route.state == lnet::Routes::State::up});
    }
}

bool Survey::run(ShardCore& shard) noexcept {
    shard_.index = shard.index();
    const Pool<lnet::Path>& paths = shard.stack().peers.paths();
    for (unsigned left = paths_per_pass; left > 0 && next_path_ < paths.index_limit(); --left) {
        if (const lnet::Path* path = paths.at(next_path_++)) note(*path);
    }
    if (next_path_ < paths.index_limit()) {
        shard.wake_at(shard.now());
        return false;
    }
    note_shard(shard);
    return true;
}

void Survey::append_to(Status& status) const {
    status.shards.push_back(shard_);
    status.paths.insert(status.paths.end(), paths_.begin(), paths_.end());
    status.connections.insert(status.connections.end(), connections_.begin(), connections_.end());
    status.routes.insert(status.routes.end(), routes_.begin(), routes_.end());
}

}  // namespace ulnet::runtime
