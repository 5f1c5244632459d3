#include "common/units.hpp"
#include "testlnd/commands.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/output.hpp"

namespace ulnet::testlnd {
namespace {

using std::chrono::milliseconds;

std::vector<Nid> peers_of(const Arguments& arguments) {
    return read_nids(arguments["NIDS"], traffic::max_targets);
}

milliseconds timeout_of(const Arguments& arguments) {
    if (!arguments.has("--timeout")) return std::chrono::seconds{5};
    return std::chrono::ceil<milliseconds>(
        checked(app::parse_seconds("--timeout", arguments["--timeout"], 0.001, 60)));
}

/// Tries every peer, and returns one error with a line for each that failed.
Result<> for_each_peer(const std::vector<Nid>& peers, const std::function<Result<>(Nid)>& attempt) {
    Words failures;
    for (const Nid peer : peers) {
        Session::check_signals();
        if (const auto done = attempt(peer); !done) failures.push_back(done.error().message);
    }
    if (failures.empty()) return {};
    return fail(Errc::unreachable, join(failures, "\n"));
}

std::vector<Cell> row_of(Nid peer, const PingReply& reply, Tick time) {
    Words up, down;
    for (const auto& interface : reply.interfaces) {
        (interface.up ? up : down).push_back(to_string(interface.nid));
    }
    if (!reply.complete) up.emplace_back("...");
    const auto list = [](const Words& nids) { return nids.empty() ? Cell{} : join(nids, ","); };
    return {to_string(peer),
            reply.interfaces.empty() ? Cell{} : to_string(reply.interfaces.front().nid),
            std::chrono::duration<double, std::milli>{time}.count(),
            reply.multi_rail,
            reply.router,
            list(up),
            list(down)};
}

template <Result<PingReply> (Node::*Ask)(Nid, milliseconds)>
void ask_peers(Session& session, const Arguments& arguments) {
    const milliseconds timeout = timeout_of(arguments);
    Table table{
        .columns = {"peer", "primary", "ms", "multi_rail", "router", "nids_up", "nids_down"}};
    const auto all_answered = for_each_peer(peers_of(arguments), [&](Nid peer) {
        const auto began = Clock::now();
        return (session.node().*Ask)(peer, timeout).map([&](const PingReply& reply) {
            table.rows.push_back(row_of(peer, reply, Clock::now() - began));
        });
    });
    if (!table.rows.empty()) print_table(table, arguments.has("json"));
    checked(all_answered);
}

/// LNet connects when it has something to send, and a ping is the one thing that every node takes.
void connect(Session& session, const Arguments& arguments) {
    const milliseconds timeout = timeout_of(arguments);
    checked(for_each_peer(peers_of(arguments), [&](Nid peer) {
        return session.node().ping(peer, timeout).map([](const PingReply&) {});
    }));
}

void disconnect(Session& session, const Arguments& arguments) {
    checked(for_each_peer(peers_of(arguments),
                          [&](Nid peer) { return session.node().disconnect(peer); }));
}

}  // namespace

CommandGroup peer_commands() {
    return {"Reaching peers",
            {
                {"ping NIDS... [--timeout SECONDS] [json]", "Ask peers for their NIDs",
                 ask_peers<&Node::ping>},
                {"discover NIDS... [--timeout SECONDS] [json]",
                 "Learn peers' NIDs, and tell them this node's", ask_peers<&Node::discover>},
                {"connect NIDS... [--timeout SECONDS]", "Open connections, with a silent ping",
                 connect},
                {"disconnect NIDS...", "Close connections, until the next message", disconnect},
            }};
}

}  // namespace ulnet::testlnd
