#include "replay/player.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace ulnet::replay {
namespace {

using conformance::End;
using conformance::must;
using Event = driver::DeviceEvent::Kind;
using wire::Type;

Nid nid_of(unsigned number) { return Nid::of(Net::of(NetType::o2ib), 0xc0000200 + number); }

InterfaceSettings on_shm(std::uint32_t address) {
    return {.net = Net::of(NetType::shm),
            .address = address,
            .tunables = {.domain = "replay" + std::to_string(getpid())}};
}

class O2ibOverShm final : public driver::Driver {
public:
    std::string_view name() const override { return "replay"; }
    int preference(const InterfaceSettings&) const override { return 0; }
    Result<std::unique_ptr<driver::Device>> open(const driver::DeviceRequest& request) override {
        return driver::open_device(
            {on_shm(*request.interface.address), request.shards, request.heap});
    }
};

bool costs_credit(Type type) {
    return type == Type::immediate || type == Type::put_req || type == Type::get_req;
}

bool offers_sink(Type type) { return type == Type::get_req || type == Type::put_ack; }

std::uint64_t sink_cookie(const wire::Message& message) {
    return message.type == Type::put_ack ? message.sink_cookie : message.cookie;
}

Bytes part(const Bytes& bytes, const Field& field) {
    return conformance::copy_of(&bytes[field.offset], field.size);
}

std::string describe(std::span<const std::byte> bytes) {
    std::array<char, 256> line{};
    if (const auto message = wire::decode(bytes)) wire::print(*message, line);
    return fmt::format("\n  {}\n  {:02x}", line.data(), fmt::join(bytes, ""));
}

/// A kernel leaves unwritten, and so zero, the words that the test's check will not read.
bool holds_every_checked_word(const driver::Memory& sink, const Bytes& recorded) {
    for (std::size_t at = 0; at < recorded.size(); at += 8) {
        const bool checked = wire::load<std::uint64_t>(&recorded[at], std::endian::native) != 0;
        if (checked && std::memcmp(sink.data + at, &recorded[at], 8) != 0) return false;
    }
    return sink.length == recorded.size();
}

}  // namespace

void Player::cast(const std::string& transcript, unsigned number, Tunables tunables) {
    static const auto registered = driver::register_driver(std::make_unique<O2ibOverShm>());
    ASSERT_TRUE(registered);
    steps_ = read_transcript(transcript);
    number_ = number;
    kernel = nid_of(3 - number);
    a = std::make_unique<conformance::Side>(on_shm(kernel.address()));
    tunables.driver = "replay";
    tunables.extensions = false;
    const Nid own = nid_of(number);
    node = must(Node::start({.interfaces = {{own.net(), {}, own.address(), tunables}}}));
}

void Player::TearDown() {
    if (node && !HasFailure()) {
        EXPECT_EQ(next_, steps_.size());
        await_commands();
        step_until([&] { return listen(), missing_credits() == 0; }, "every credit to be counted");
        step_a_while();
        listen();
        for (const Bytes& heard : unmatched_) ADD_FAILURE() << "ulnet also sent" << describe(heard);
        EXPECT_TRUE(a->requests.empty()) << "ulnet also dialled";
        EXPECT_EQ(node->counters().errors + node->counters().drop_count, 0U);
    }
    commands_.clear();
    node.reset();
    if (!a) return;
    for (End& end : a->ends) close(end);
}

/// Those that the node has neither returned nor owes.
int Player::missing_credits() {
    int missing = 0;
    for (const auto& [number, connection] : connections_) {
        if (connection.end->find(Event::established) == nullptr) continue;
        missing += static_cast<int>(conformance::depth) - connection.credits;
    }
    for (const auto& connection : node->status().connections) {
        missing -= static_cast<int>(connection.owed_credits);
    }
    return missing;
}

void Player::settle(std::size_t connections) {
    for (End& end : a->ends) await_sent(end);
    const auto settled = [](const ConnectionStatus& each) {
        return each.state == ConnectionState::established &&
               each.sends_in_flight + each.answers_waiting + each.rendezvous == 0;
    };
    step_until(
        [&] {
            listen();
            const auto all = node->status().connections;
            return all.size() == connections && std::all_of(all.begin(), all.end(), settled);
        },
        "the node to settle");
}

void Player::meanwhile(std::function<Result<PingReply>()> command) {
    commands_.push_back(std::async(std::launch::async, std::move(command)));
}

void Player::await_commands() {
    for (; !commands_.empty(); commands_.pop_front()) {
        const PingReply reply = must(commands_.front().get());
        ASSERT_EQ(reply.interfaces.size(), 1U);
        EXPECT_EQ(reply.interfaces[0].nid, kernel);
    }
}

void Player::play_until(unsigned line) {
    for (; next_ < steps_.size() && steps_[next_].line < line; ++next_) {
        const Step& step = steps_[next_];
        try {
            step.node == number_ ? expect(step) : say(step);
        } catch (const std::runtime_error& error) {
            std::string text =
                fmt::format("line {}: {}{}", step.line, error.what(), describe(translated(step)));
            for (const Bytes& heard : unmatched_) text += "\nulnet sent" + describe(heard);
            throw std::runtime_error{text};
        }
    }
}

Bytes Player::translated(const Step& step) const {
    Bytes bytes = step.bytes;
    for (const Field& field : variable_fields(step)) {
        const auto nodes_own = step.node == number_ ? Field::Kind::chosen : Field::Kind::echoed;
        const auto name = names_.find({field.sort, part(bytes, field)});
        if (field.kind != nodes_own || name == names_.end()) continue;
        std::copy(name->second.begin(), name->second.end(), &bytes[field.offset]);
    }
    return bytes;
}

void Player::say(const Step& step) {
    Bytes bytes = translated(step);
    if (step.kind == Step::Kind::connect) {
        const unsigned asked = wire::decode(bytes)->parameters.depth;
        End& end = resolve(*a, a->interface, nid_of(number_).address());
        await(end, Event::resolved);
        create(*a, end, 0, asked);
        end.channel->connect(bytes);
        connections_[step.connection] = {.end = &end, .credits = static_cast<int>(asked)};
        return;
    }
    Connection& connection = connections_.at(step.connection);
    End& end = *connection.end;
    if (step.kind == Step::Kind::reject) {
        end.channel->reject(bytes);
        return close(end);
    }
    wire::Message message = wire::decode(bytes).value();
    if (step.kind == Step::Kind::accept) {
        connection.credits = message.parameters.depth;
        create(*a, end, 0, message.parameters.depth);
        end.channel->accept(bytes);
        await(end, Event::established);
        return;
    }
    if (costs_credit(message.type)) {
        step_until([&] { return listen(), connection.credits > 0; }, "a credit for");
        --connection.credits;
    }
    std::array<std::byte, wire::fragment_size> fragment{};
    if (offers_sink(message.type)) {
        Window& window = kernel_sinks_[sink_cookie(message)];
        window.memory = a->memory(Bytes(message.descriptor[0].length));
        grant(end, window.memory, window.grant);
        const auto [address, key] = window.grant.sink;
        message.descriptor =
            wire::Descriptor::single(key, {window.memory.length, address}, fragment);
    }
    message.credits = std::exchange(connection.owed, 0);
    wire::encode(message, bytes.data());
    if (!step.written.empty()) {
        const driver::Memory source = a->memory(step.written);
        insist([&] { return end.lane->write(source, node_sinks_.at(message.cookie)); });
    }
    send(end, bytes);
}

void Player::expect(const Step& step) {
    if (step.kind == Step::Kind::send) return expect_frame(step);
    Event kind = step.kind == Step::Kind::accept ? Event::established : Event::rejected;
    if (step.kind == Step::Kind::connect) {
        connections_[step.connection] = {.end = &await_request(*a)};
        kind = Event::request;
    }
    End& end = *connections_.at(step.connection).end;
    const auto& data = await(end, kind).private_data;
    const auto rest = data.begin() + std::ssize(step.bytes);
    const Bytes actual{data.begin(), rest};
    if (!matches(step, actual)) {
        unmatched_.push_back(actual);
        throw std::runtime_error{"expected"};
    }
    EXPECT_EQ(std::count(rest, data.end(), std::byte{0}), data.end() - rest) << "more private data";
}

void Player::expect_frame(const Step& step) {
    if (wire::decode(step.bytes)->type == Type::noop) return;
    const auto is_it = [&](const Bytes& heard) { return matches(step, heard); };
    auto heard = unmatched_.end();
    step_until(
        [&] {
            listen();
            heard = std::find_if(unmatched_.begin(), unmatched_.end(), is_it);
            return heard != unmatched_.end();
        },
        "this frame");

    const wire::Message message = wire::decode(*heard).value();
    if (offers_sink(message.type)) {
        node_sinks_[sink_cookie(message)] = {message.descriptor[0].address, message.descriptor.key};
    }
    if (!step.written.empty()) {
        EXPECT_TRUE(holds_every_checked_word(kernel_sinks_.at(message.cookie).memory, step.written))
            << "line " << step.line;
    }
    unmatched_.erase(heard);
}

void Player::listen() {
    for (auto& [number, connection] : connections_) {
        while (!connection.end->received.empty()) {
            Bytes bytes = receive(*connection.end);
            const wire::Message message = wire::decode(bytes).value();
            connection.credits += message.credits;
            EXPECT_LE(connection.credits, conformance::depth) << "ulnet returned a credit twice";
            if (costs_credit(message.type)) ++connection.owed;
            if (message.type != Type::noop) unmatched_.push_back(std::move(bytes));
        }
    }
}

bool Player::matches(const Step& step, const Bytes& actual) {
    if (actual.size() != step.bytes.size()) return false;
    Bytes expected = step.bytes;
    auto names = names_;
    for (const Field& field : variable_fields(step)) {
        if (field.kind == Field::Kind::echoed) continue;
        Bytes value = part(actual, field);
        if (field.kind == Field::Kind::chosen) {
            // A name that was used before must be the same again.
            value = names.try_emplace({field.sort, part(step.bytes, field)}, value).first->second;
        }
        std::copy(value.begin(), value.end(), &expected[field.offset]);
    }
    if (expected != actual) return false;
    names_ = std::move(names);
    return true;
}

}  // namespace ulnet::replay
