#include "sim/fixture.hpp"

#include <algorithm>

namespace ulnet {

void PrintTo(Errc code, std::ostream* out) { *out << name(code); }
void PrintTo(Nid nid, std::ostream* out) { *out << to_string(nid); }

}  // namespace ulnet

namespace ulnet::sim {
namespace {

template <class Row>
Row row_for(const std::vector<Row>& rows, Nid local, Nid remote) {
    for (const Row& row : rows) {
        if (row.local == local && row.remote == remote) return row;
    }
    ADD_FAILURE() << to_string(local) << " knows nothing of " << to_string(remote);
    return {};
}

}  // namespace

void Sim::TearDown() {
    on_frame = nullptr;
    for (SimNode& node : nodes()) {
        node.on_event = nullptr;
        node.stop();
    }
    EXPECT_EQ(failure(), "");
}

std::uint64_t Sim::start(SimNode& node, Put put, unsigned shard) {
    put.user = next_user_++;
    EXPECT_EQ(node.queue(shard).put(put), Errc::ok);
    return put.user;
}

std::uint64_t Sim::start(SimNode& node, Get get, unsigned shard) {
    get.user = next_user_++;
    EXPECT_EQ(node.queue(shard).get(get), Errc::ok);
    return get.user;
}

Event Sim::outcome(SimNode& node, std::uint64_t user, Tick limit) {
    std::size_t next = 0;
    const auto arrived = [&] {
        for (; next < node.events.size(); ++next) {
            if (node.events[next].user == user && node.events[next].last) return true;
        }
        return false;
    };
    if (!arrived() && !run_until(arrived, limit)) {
        ADD_FAILURE() << "an operation has not ended " << failure();
        return {.status = Errc::system_error};
    }
    const Event event = node.events[next];
    node.events.erase(node.events.begin() + static_cast<std::ptrdiff_t>(next));
    return event;
}

std::vector<Event> Sim::events_of(const SimNode& node, EventType type) {
    std::vector<Event> found = node.events;
    std::erase_if(found, [&](const Event& event) { return event.type != type; });
    return found;
}

RecordStatus Sim::record(SimNode& node, Nid remote, unsigned rail) {
    return row_for(node.status().records, node.nid(rail), remote);
}

PathStatus Sim::path(SimNode& node, Nid remote, unsigned rail) {
    return row_for(node.status().paths, node.nid(rail), remote);
}

}  // namespace ulnet::sim
