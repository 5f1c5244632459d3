#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include <ulnet/selftest.hpp>

#include "selftest/roster.hpp"
#include "selftest/workload.hpp"

namespace ulnet::selftest {

namespace {

constexpr std::chrono::seconds patience_at_the_end{3};
/// Holds the tests that only ready a server. It is never run.
constexpr BatchId server_batch{~std::uint64_t{0}};

/// Another console chose this text, and a terminal may show it.
std::string printable(const Name& name) {
    std::string text{name.data()};
    std::replace_if(
        text.begin(), text.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    return text;
}

Error refusal_by(Nid node, const Message& reply, SessionId ours) {
    const auto error = [node](Errc code, std::string_view reason) {
        return Error{code, fmt::format("{}: {}", to_string(node), reason)};
    };
    const Answer answer = reply.get(field::answer);
    const SessionId theirs = reply.get(field::current_session);
    if (answer == Answer::protocol) {
        return error(Errc::unsupported, "its selftest has another version or other features");
    }
    if (answer == Answer::busy && reply.is_reply(Procedure::make_session)) {
        return error(
            Errc::already_exists,
            fmt::format("it is in the test session \"{}\" of {}; end that one, wait for "
                        "it to time out, or force a takeover",
                        printable(reply.get(field::make::holder)), to_string(theirs.console)));
    }
    if (theirs != ours && theirs.valid()) {
        return error(
            Errc::already_exists,
            fmt::format("the console at {} has it in another session", to_string(theirs.console)));
    }
    if (theirs != ours) return error(Errc::not_found, "it is in no test session; add it again");
    switch (answer) {
        case Answer::busy:
            return error(Errc::already_exists, "the batch is running; stop it first");
        case Answer::no_entry:
            return error(Errc::not_found, "it does not know the batch");
        case Answer::no_memory:
            return error(Errc::out_of_memory, "it has no room for the test; lower the concurrency");
        default:
            return error(Errc::remote_error, fmt::format("it refused the request with error {}",
                                                         static_cast<std::uint32_t>(answer)));
    }
}

template <class T>
Result<> first_failure(const std::vector<Result<T>>& results) {
    for (const auto& result : results) {
        if (!result) return fail(result.error());
    }
    return {};
}

template <class T, class Convert>
std::vector<Result<T>> convert_each(const std::vector<Result<Message>>& replies, Convert convert) {
    std::vector<Result<T>> results;
    results.reserve(replies.size());
    for (const auto& reply : replies) results.push_back(reply.and_then(convert));
    return results;
}

std::vector<Result<>> without_values(const std::vector<Result<Message>>& replies) {
    return convert_each<void>(replies, [](const Message&) { return Result<>{}; });
}

std::size_t divide_up(std::size_t amount, std::size_t by) { return (amount + by - 1) / by; }

Result<> validate_test(const Test& test) {
    const auto invalid = [](std::string message) {
        return fail(Errc::invalid_argument, std::move(message));
    };
    if (auto valid = validate(test.workload, test.concurrency); !valid) return valid;
    if (test.batch == server_batch) return invalid("that batch id is reserved; choose another");
    if (test.clients.empty() || test.servers.empty()) {
        return invalid("a test needs at least one client and one server");
    }
    if (test.loop == 0) return invalid("a loop count of 0 sends nothing; use -1 for no limit");
    if (test.distribute == 0) return invalid("distribute must be at least 1");
    const std::size_t widest = std::min<std::size_t>(test.servers.size(), max_span);
    if (test.span == 0 || test.span > widest) {
        return invalid(
            fmt::format("a client can have 1 to {} servers here, not {}", widest, test.span));
    }
    return {};
}

/// The servers in order, and round again, so that every client's are one slice.
Result<Buffer> destination_list(Node& node, const Test& test) {
    const std::size_t entries = test.servers.size() + test.span;
    auto list = node.allocate(entries * destination_bytes);
    for (std::size_t index = 0; list && index < entries; ++index) {
        std::byte* entry = list->data() + index * destination_bytes;
        std::memcpy(entry, &test.servers[index % test.servers.size()], sizeof(Nid));
        std::memcpy(entry + sizeof(Nid), &lustre_pid, sizeof lustre_pid);
    }
    return list;
}

}  // namespace

struct Console::Parts {
    Parts(Node& its_node, ConsoleOptions its_options)
        : node{its_node},
          options{std::move(its_options)},
          session{node.nids().front(), std::chrono::system_clock::now().time_since_epoch().count()},
          roster{node, session, options.timeout} {}
    Parts(const Parts&) = delete;
    Parts& operator=(const Parts&) = delete;
    ~Parts() { (void)end_session(); }

    Question question(Procedure procedure) const {
        Question question{.procedure = procedure};
        question.request.make_request(procedure);
        question.request.set(procedure == Procedure::test ? field::test::session : field::session,
                             session);
        return question;
    }

    /// For a server, `loop` only says how many requests to be ready for.
    Question test_question(BatchId batch, const Workload& workload, unsigned concurrency,
                           std::int32_t loop) const {
        Question test = question(Procedure::test);
        test.request.set(field::test::batch, batch);
        test.request.set(field::test::procedure, procedure_of(workload.operation));
        test.request.set(field::test::loop, loop);
        test.request.set(field::test::concurrency, concurrency);
        test.request.set(field::test::stop_on_error, 1);
        if (workload.operation != Operation::ping) {
            test.request.set(field::test::operation,
                             static_cast<std::uint16_t>(workload.operation));
            test.request.set(field::test::check, static_cast<std::uint16_t>(workload.check));
            test.request.set(field::test::length, workload.length);
        }
        return test;
    }

    static std::vector<Question> to_each(std::span<const Nid> nodes, Question question) {
        std::vector<Question> questions;
        questions.reserve(nodes.size());
        for (const Nid node : nodes) {
            question.node = node;
            questions.push_back(question);
        }
        return questions;
    }

    /// Only a reply of this session that says `ok`, or `also_fine`, is a success.
    std::vector<Result<Message>> demand(const std::vector<Question>& questions,
                                        Answer also_fine = Answer::ok) {
        auto replies = roster.ask(questions, options.interrupted);
        for (std::size_t index = 0; index < replies.size(); ++index) {
            auto& reply = replies[index];
            if (!reply) continue;
            const Answer answer = reply->get(field::answer);
            if ((answer != Answer::ok && answer != also_fine) ||
                reply->get(field::current_session) != session) {
                reply = fail(refusal_by(questions[index].node, *reply, session));
            } else if (reply->get(field::features) != known_features) {
                // A kernel that counts in pages can crash on a length in bytes.
                reply = fail(Errc::unsupported,
                             fmt::format("{}: its selftest does not take lengths in bytes",
                                         to_string(questions[index].node)));
            }
        }
        return replies;
    }

    Result<> all_active(std::span<const Nid> nodes) const {
        for (const Nid member : nodes) {
            if (const NodeState state = roster.state(member); state != NodeState::active) {
                return fail(Errc::not_found,
                            fmt::format("{} is {}, not in this test session; add it first",
                                        to_string(member), name(state)));
            }
        }
        return {};
    }

    Result<std::vector<Result<Message>>> control(BatchId id, BatchAction action, bool abort) {
        const auto batch = batches.find(id);
        if (batch == batches.end()) {
            return fail(Errc::not_found, fmt::format("batch {} has no tests; add one first",
                                                     static_cast<std::uint64_t>(id)));
        }
        const std::vector<Nid> clients{batch->second.clients.begin(), batch->second.clients.end()};
        if (action == BatchAction::run) {
            // A kernel server has buffers only while it is in the session.
            const std::vector<Nid> all{batch->second.nodes.begin(), batch->second.nodes.end()};
            if (auto active = all_active(all); !active) return fail(active.error());
        }
        Question order = question(Procedure::batch);
        order.request.set(field::batch::id, id);
        order.request.set(field::batch::action, action);
        order.request.set(field::batch::abort, abort ? 1 : 0);
        auto replies = demand(to_each(clients, order),
                              action == BatchAction::stop ? Answer::not_permitted : Answer::ok);
        return first_failure(replies).map([&] { return std::move(replies); });
    }

    Result<> end_session() {
        const auto deadline = std::chrono::steady_clock::now() + patience_at_the_end;
        const auto late = [deadline] { return std::chrono::steady_clock::now() >= deadline; };
        Result<> result;
        // A node counts how often it was added, which a lost reply can make more than once.
        for (auto nodes = roster.enrolled(); !nodes.empty() && !late();) {
            const auto replies =
                roster.ask(to_each(nodes, question(Procedure::remove_session)), late);
            std::vector<Nid> still_in;
            for (std::size_t index = 0; index < nodes.size(); ++index) {
                const auto& reply = replies[index];
                if (!reply) {
                    result = fail(reply.error().code,
                                  fmt::format("{} did not confirm the end of the test session, and "
                                              "will time it out",
                                              to_string(nodes[index])));
                } else if (reply->get(field::answer) == Answer::ok &&
                           reply->get(field::current_session) == session) {
                    still_in.push_back(nodes[index]);
                }
            }
            nodes = std::move(still_in);
        }
        roster.dismiss_all();
        batches.clear();
        return result;
    }

    struct Batch {
        std::set<Nid> clients, nodes;
    };

    Node& node;
    ConsoleOptions options;
    SessionId session;
    Roster roster;
    std::map<BatchId, Batch> batches;
};

Result<Console> Console::open(Node& node, ConsoleOptions options) {
    if (options.name.size() > max_session_name) {
        return fail(Errc::invalid_argument,
                    fmt::format("a test session's name has at most {} bytes, not {}",
                                max_session_name, options.name.size()));
    }
    if (auto valid = validate_timeout(options.timeout); !valid) return fail(valid.error());
    if (node.nids().empty()) {
        return fail(Errc::no_route, "a selftest console needs an interface; add one first");
    }
    auto parts = std::make_unique<Parts>(node, std::move(options));
    if (auto started = parts->roster.start(); !started) return fail(started.error());
    return Console{std::move(parts)};
}

Console::Console(std::unique_ptr<Parts> parts) noexcept : parts_{std::move(parts)} {}
Console::Console(Console&&) noexcept = default;
Console& Console::operator=(Console&&) noexcept = default;
Console::~Console() = default;

std::vector<Result<>> Console::add_nodes(std::span<const Nid> nodes) {
    Name name{};
    parts_->options.name.copy(name.data(), max_session_name);
    Question make = parts_->question(Procedure::make_session);
    make.request.set(field::make::force, parts_->options.force ? 1 : 0);
    make.request.set(field::make::name, name);
    return without_values(parts_->demand(Parts::to_each(nodes, make)));
}

std::vector<Result<>> Console::add_servers(std::span<const Nid> nodes, const Workload& workload,
                                           unsigned concurrency) {
    if (auto valid = validate(workload, concurrency); !valid) return {nodes.size(), valid};
    const Question test = parts_->test_question(server_batch, workload, concurrency, concurrency);
    return without_values(parts_->demand(Parts::to_each(nodes, test)));
}

Result<> Console::add_test(const Test& test) {
    auto ready = validate_test(test)
                     .and_then([&] { return parts_->all_active(test.servers); })
                     .and_then([&] { return parts_->all_active(test.clients); });
    if (!ready) return ready;
    const auto list = destination_list(parts_->node, test);
    if (!list) return fail(list.error());

    const std::size_t sharing = divide_up(divide_up(test.clients.size(), test.distribute),
                                          divide_up(test.servers.size(), test.span)) *
                                std::min<std::size_t>(test.distribute, test.clients.size());
    // A kernel allocates a buffer for each, and requests beyond them merely wait.
    constexpr std::size_t most_buffers = 65536;
    const auto buffers =
        static_cast<std::int32_t>(std::min(sharing * test.concurrency, most_buffers));
    ready = first_failure(parts_->demand(Parts::to_each(
        test.servers,
        parts_->test_question(test.batch, test.workload, test.concurrency, buffers))));
    if (!ready) return ready;

    Question client = parts_->test_question(test.batch, test.workload, test.concurrency, test.loop);
    client.request.set(field::test::is_client, 1);
    client.request.set(field::test::destinations, test.span);
    auto questions = Parts::to_each(test.clients, client);
    for (std::size_t index = 0; index < questions.size(); ++index) {
        const std::size_t first = index / test.distribute * test.span % test.servers.size();
        questions[index].bulk =
            list->bytes().subspan(first * destination_bytes, test.span * destination_bytes);
    }
    const auto replies = parts_->demand(questions);
    // Clients that took the test will run it, so they must be stopped too.
    for (std::size_t index = 0; index < replies.size(); ++index) {
        if (!replies[index]) continue;
        Parts::Batch& batch = parts_->batches[test.batch];
        batch.clients.insert(test.clients[index]);
        batch.nodes.insert(test.clients[index]);
    }
    if (const auto batch = parts_->batches.find(test.batch); batch != parts_->batches.end()) {
        batch->second.nodes.insert(test.servers.begin(), test.servers.end());
    }
    return first_failure(replies);
}

Result<> Console::run(BatchId batch) {
    return parts_->control(batch, BatchAction::run, false).map([](const auto&) {});
}

Result<> Console::stop(BatchId batch, bool abort) {
    return parts_->control(batch, BatchAction::stop, abort).map([](const auto&) {});
}

Result<unsigned> Console::query(BatchId batch) {
    return parts_->control(batch, BatchAction::query, false).map([](const auto& replies) {
        unsigned active = 0;
        for (const auto& reply : replies) active += reply->get(field::batch::active);
        return active;
    });
}

std::vector<Result<Statistics>> Console::statistics(std::span<const Nid> nodes) {
    return convert_each<Statistics>(
        parts_->demand(Parts::to_each(nodes, parts_->question(Procedure::stat))),
        [](const Message& reply) { return Result<Statistics>{reply.statistics()}; });
}

std::vector<Result<SessionInfo>> Console::inspect(std::span<const Nid> nodes) {
    const auto questions = Parts::to_each(nodes, parts_->question(Procedure::debug));
    return convert_each<SessionInfo>(
        parts_->roster.ask(questions, parts_->options.interrupted),
        [this](const Message& reply) -> Result<SessionInfo> {
            const SessionId theirs = reply.get(field::current_session);
            if (!theirs.valid()) return SessionInfo{};
            return SessionInfo{theirs == parts_->session ? NodeState::active : NodeState::busy,
                               theirs.console, printable(reply.get(field::debug::name)),
                               std::chrono::seconds{reply.get(field::session_timeout)}};
        });
}

NodeState Console::state(Nid node) const { return parts_->roster.state(node); }

Result<> Console::end_session() { return parts_->end_session(); }

const char* name(NodeState state) noexcept {
    constexpr std::array names{"unknown", "active", "busy", "down"};
    return names[static_cast<std::size_t>(state)];
}

}  // namespace ulnet::selftest
