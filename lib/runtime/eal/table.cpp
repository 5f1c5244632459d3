#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include <ulnet/table.hpp>

namespace ulnet {
namespace {

/// Builds a table a row at a time. Each cell names its column, so that the two cannot disagree.
class TableWriter {
public:
    /// `describe(writer, item)` writes one row's cells. A blank item gives the columns their names.
    template <class Item, class Describe>
    static Table tabulate(const std::vector<Item>& items, Nid only, const Describe& describe) {
        TableWriter writer{only};
        describe(writer, Item{});
        writer.naming_ = false;
        const bool keep_all = only == any_nid || !writer.has_nids_;
        for (const Item& item : items) {
            writer.row_.clear();
            writer.row_.reserve(writer.table_.columns.size());
            writer.wanted_ = keep_all;
            describe(writer, item);
            if (writer.wanted_) writer.table_.rows.push_back(std::move(writer.row_));
        }
        return std::move(writer.table_);
    }

    void operator()(std::string_view column, Nid nid) {
        has_nids_ = true;
        wanted_ = wanted_ || nid == only_;
        add(column, nid == any_nid ? Cell{} : Cell{to_string(nid)});
    }
    void operator()(std::string_view column, std::string text) {
        add(column, text.empty() ? Cell{} : Cell{std::move(text)});
    }
    void operator()(std::string_view column, const char* text) {
        (*this)(column, std::string{text});
    }
    void operator()(std::string_view column, Errc error) {
        (*this)(column, error == Errc::ok ? "" : name(error));
    }
    /// A negative number stands for none.
    void operator()(std::string_view column, int number) {
        add(column, number < 0 ? Cell{} : Cell{static_cast<std::uint64_t>(number)});
    }
    void operator()(std::string_view column, unsigned number) {
        add(column, std::uint64_t{number});
    }
    void operator()(std::string_view column, std::uint64_t number) { add(column, number); }
    void operator()(std::string_view column, double number) { add(column, number); }
    void operator()(std::string_view column, bool flag) { add(column, flag); }

    void add(std::string_view column, Cell cell) {
        if (naming_) table_.columns.emplace_back(column);
        row_.push_back(std::move(cell));
    }

private:
    explicit TableWriter(Nid only) : only_{only} {}

    Table table_;
    std::vector<Cell> row_;
    Nid only_;
    bool naming_ = true, has_nids_ = false, wanted_ = false;
};

Cell unless_zero(std::uint64_t number) { return number == 0 ? Cell{} : Cell{number}; }

/// What the shards and management know of one local interface and one remote NID.
struct PeerRow {
    const PathStatus* path = nullptr;
    RecordStatus record;
    const PeerSettings* configured = nullptr;  ///< Set if nothing else is known.
};

std::map<std::pair<Nid, Nid>, PeerRow> join_peers(const Status& status) {
    std::map<std::pair<Nid, Nid>, PeerRow> peers;
    for (const PathStatus& path : status.paths) {
        peers[{path.remote, path.local}] = {&path, {.local = path.local, .remote = path.remote}};
    }
    for (const RecordStatus& record : status.records) {
        peers[{record.remote, record.local}].record = record;
    }
    return peers;
}

void write_history(TableWriter& cell, const RecordStatus& record) {
    cell("races_won", record.races_won);
    cell("races_lost", record.races_lost);
    cell("reconnects", record.reconnects);
    cell("last_error", record.last_error);
}

void write_identity(TableWriter& cell, const ConnectionStatus& connection) {
    cell("id", connection.id);
    cell("peer", connection.remote);
    cell("local", connection.local);
    cell("shard", connection.shard);
}

Table nis_table(const Status& status, Nid only) {
    std::vector<std::string> counters;
    for (const InterfaceStatus& interface : status.interfaces) {
        for (const auto& counter : interface.device_counters) {
            if (std::count(counters.begin(), counters.end(), counter.first) == 0) {
                counters.push_back(counter.first);
            }
        }
    }
    return TableWriter::tabulate(
        status.interfaces, only, [&](TableWriter& cell, const InterfaceStatus& interface) {
            cell("nid", interface.nid);
            cell("state", interface.up ? "up" : "down");
            cell("driver", interface.driver);
            cell("device", interface.device);
            cell("numa_node", interface.numa_node);
            cell.add("bits_per_s", unless_zero(interface.bits_per_second));
            cell.add("mtu", unless_zero(interface.mtu));
            cell("gid", interface.gid);
            const std::map values(interface.device_counters.begin(),
                                  interface.device_counters.end());
            for (const std::string& counter : counters) {
                const auto value = values.find(counter);
                cell.add(counter, value == values.end() ? Cell{} : Cell{value->second});
            }
        });
}

Table peers_table(const Status& status, Nid only) {
    auto joined = join_peers(status);
    for (const PeerSettings& peer : status.configured_peers) {
        for (const Nid nid : peer.nids) {
            const auto known = joined.lower_bound({nid, Nid{0}});
            if (known != joined.end() && known->first.first == nid) continue;
            joined[{nid, any_nid}] = {.record = {.remote = nid}, .configured = &peer};
        }
    }
    std::vector<PeerRow> peers;
    peers.reserve(joined.size());
    for (const auto& entry : joined) peers.push_back(entry.second);
    return TableWriter::tabulate(peers, only, [](TableWriter& cell, const PeerRow& peer) {
        PathStatus path = peer.path != nullptr ? *peer.path : PathStatus{};
        if (peer.configured != nullptr) {
            path.primary = peer.configured->nids.front();
            path.multi_rail = peer.configured->multi_rail;
        }
        const auto if_known = [&](std::uint64_t number) {
            return peer.path != nullptr ? Cell{number} : Cell{};
        };
        cell("peer", peer.record.remote);
        cell("local", peer.record.local);
        cell("primary", path.primary);
        cell.add("shard", if_known(path.shard));
        cell.add("health", if_known(path.health));
        cell("discovered", path.discovered);
        cell("multi_rail", path.multi_rail);
        cell("conns", peer.record.connections);
        cell("connecting", peer.record.attempts);
        cell("sent", path.sent);
        cell("received", path.received);
        cell("dials", peer.record.dials);
        write_history(cell, peer.record);
    });
}

Table conns_table(const Status& status, Nid only) {
    auto peers = join_peers(status);
    return TableWriter::tabulate(
        status.connections, only, [&](TableWriter& cell, const ConnectionStatus& connection) {
            const PeerRow& peer = peers[{connection.remote, connection.local}];
            write_identity(cell, connection);
            cell("state", name(connection.state));
            cell("dialled", connection.dialled);
            cell("version", connection.version);
            cell("packed", connection.packed);
            cell("depth", connection.depth);
            cell("fragments", connection.max_fragments);
            cell("credits", connection.credits);
            cell("waiting_for", peer.path != nullptr ? name(peer.path->waiting) : "");
            cell("frames_sent", connection.frames_sent);
            cell("frames_received", connection.frames_received);
            write_history(cell, peer.record);
        });
}

Table credits_table(const Status& status, Nid only) {
    return TableWriter::tabulate(status.connections, only,
                                 [](TableWriter& cell, const ConnectionStatus& connection) {
                                     write_identity(cell, connection);
                                     cell("depth", connection.depth);
                                     cell("credits", connection.credits);
                                     cell("reserved", connection.reserved_credits);
                                     cell("owed", connection.owed_credits);
                                     cell("sends_in_flight", connection.sends_in_flight);
                                 });
}

Table queues_table(const Status& status, Nid only) {
    std::map<std::pair<Nid, Nid>, ConnectionStatus> sums;
    for (const ConnectionStatus& connection : status.connections) {
        ConnectionStatus& sum = sums[{connection.remote, connection.local}];
        sum.answers_waiting += connection.answers_waiting;
        sum.sinks_waiting += connection.sinks_waiting;
        sum.rendezvous += connection.rendezvous;
        sum.frames_held += connection.frames_held;
    }
    return TableWriter::tabulate(status.paths, only,
                                 [&](TableWriter& cell, const PathStatus& path) {
                                     const ConnectionStatus& sum = sums[{path.remote, path.local}];
                                     cell("peer", path.remote);
                                     cell("local", path.local);
                                     cell("shard", path.shard);
                                     cell("backlog", path.backlog);
                                     cell("waiting_for", name(path.waiting));
                                     cell("delayed", path.delayed);
                                     cell("answers_waiting", sum.answers_waiting);
                                     cell("sinks_waiting", sum.sinks_waiting);
                                     cell("rendezvous", sum.rendezvous);
                                     cell("awaiting_response", path.awaiting_response);
                                     cell("frames_held", sum.frames_held);
                                 });
}

Table routes_table(const Status& status, Nid only) {
    return TableWriter::tabulate(status.routes, only,
                                 [](TableWriter& cell, const RouteStatus& row) {
                                     cell("net", to_string(row.route.net));
                                     cell("gateway", row.route.gateway);
                                     cell("hops", row.route.hops);
                                     cell("priority", row.route.priority);
                                     cell("state", row.up ? "up" : "down");
                                 });
}

Table stats_table(const Status& status, Nid /*only*/) {
    Table table{.columns = {"counter", "total"}};
    const Counters blank;
    for_each_counter(
        [&](const char* counter, std::uint64_t zero) {
            table.rows.push_back({std::string{counter}, zero});
        },
        blank);
    for (const ShardStatus& shard : status.shards) {
        table.columns.push_back(fmt::format("shard_{}", shard.index));
        auto row = table.rows.begin();
        for_each_counter(
            [&](const char* /*counter*/, std::uint64_t value) {
                std::get<std::uint64_t>((*row)[1]) += value;
                (row++)->emplace_back(value);
            },
            shard.counters);
    }
    return table;
}

Table pools_table(const Status& status, Nid only) {
    std::vector<std::pair<unsigned, PoolStatus>> pools;
    for (const ShardStatus& shard : status.shards) {
        for (const PoolStatus& pool : shard.pools) pools.emplace_back(shard.index, pool);
    }
    return TableWriter::tabulate(pools, only, [](TableWriter& cell, const auto& row) {
        cell("shard", row.first);
        cell("pool", row.second.name);
        cell("in_use", row.second.in_use);
        cell("capacity", row.second.capacity);
    });
}

Table lcores_table(const Status& status, Nid only) {
    return TableWriter::tabulate(
        status.lcores, only, [&](TableWriter& cell, const LcoreStatus& lcore) {
            const auto shard = std::find_if(
                status.shards.begin(), status.shards.end(),
                [&](const ShardStatus& each) { return std::cmp_equal(each.index, lcore.shard); });
            const auto of_shard = [&](unsigned ShardStatus::*field) {
                return shard == status.shards.end() ? Cell{} : Cell{std::uint64_t{(*shard).*field}};
            };
            cell.add("lcore", lcore.lcore == no_lcore ? Cell{} : Cell{std::uint64_t{lcore.lcore}});
            cell("role", lcore.shard < 0 ? "management" : "shard");
            cell("shard", lcore.shard);
            cell("cpus", lcore.cpus);
            cell("numa_node", lcore.numa_node);
            cell("busy_share", lcore.busy_share);
            cell.add("ready", of_shard(&ShardStatus::ready));
            cell.add("delayed", of_shard(&ShardStatus::delayed));
            cell.add("lazy_messages", of_shard(&ShardStatus::lazy_messages));
        });
}

constexpr std::array all_table_kinds{
    TableKind{"nis", "Local interfaces, their links and their devices' counters", nis_table},
    TableKind{"peers", "Peers, their health, traffic and history", peers_table},
    TableKind{"conns", "Connections and what each has negotiated", conns_table},
    TableKind{"credits", "Each connection's credits", credits_table},
    TableKind{"queues", "What waits for each peer, and why", queues_table},
    TableKind{"routes", "Routes and whether their gateways are up", routes_table},
    TableKind{"stats", "Counters, in all and for each shard", stats_table},
    TableKind{"pools", "How full each shard's pools are", pools_table},
    TableKind{"lcores", "Where each thread runs and how busy it is", lcores_table},
};

}  // namespace

std::span<const TableKind> table_kinds() noexcept { return all_table_kinds; }

const TableKind* find_table_kind(std::string_view name) noexcept {
    for (const TableKind& kind : all_table_kinds) {
        if (name == kind.name) return &kind;
    }
    return nullptr;
}

std::string to_string(const Cell& cell) {
    if (const auto* flag = std::get_if<bool>(&cell)) return *flag ? "yes" : "no";
    if (const auto* whole = std::get_if<std::uint64_t>(&cell)) return std::to_string(*whole);
    if (const auto* real = std::get_if<double>(&cell)) return fmt::format("{:.3f}", *real);
    if (const auto* text = std::get_if<std::string>(&cell)) return *text;
    return "-";
}

}  // namespace ulnet
