#include "replay/transcript.hpp"

#include <map>
#include <utility>

#include <ulnet/ping.hpp>

#include "selftest/message.hpp"
#include "support/kernel_messages.hpp"
#include "wire/message.hpp"

namespace ulnet::replay {
namespace {

using enum Field::Kind;
using enum Field::Sort;
using wire::LnetType;
using wire::Type;

constexpr std::size_t payload = wire::immediate_payload_offset;

Bytes read_bytes(std::istream& words) {
    Bytes bytes;
    for (std::string word; words >> word;) {
        const auto star = word.find('*');
        const Bytes run = test::from_hex(word.substr(0, star));
        for (int i = star == std::string::npos ? 1 : std::stoi(word.substr(star + 1)); i > 0; --i) {
            bytes.insert(bytes.end(), run.begin(), run.end());
        }
    }
    return bytes;
}

void add_selftest_fields(std::vector<Field>& fields, const wire::Message& message) {
    using selftest::Procedure;
    namespace field = selftest::field;
    selftest::Message rpc_message;
    std::copy(message.payload.begin(), message.payload.end(), rpc_message.bytes.begin());
    if (message.lnet.portal == selftest::test_portal) {
        fields.push_back({payload + field::reply_id.offset, 8, chosen, rpc});
    }
    if (rpc_message.is_request(Procedure::brw)) {
        fields.push_back({payload + field::bulk_id.offset, 8, chosen, rpc});
    } else if (rpc_message.is_request(Procedure::ping)) {
        fields.push_back({payload + field::ping::seconds.offset, 16, free});
    } else if (rpc_message.is_reply(Procedure::stat)) {
        fields.push_back({payload + 44, 4, free});   // How long the session has run.
        fields.push_back({payload + 104, 4, free});  // The most messages that LNet has held.
    }
}

void add_lnet_fields(std::vector<Field>& fields, const wire::Message& message) {
    const wire::LnetHeader& lnet = message.lnet;
    const bool request = lnet.type == LnetType::put || lnet.type == LnetType::get;
    if (lnet.handle != wire::no_ack) fields.push_back({80, 16, request ? chosen : echoed, handle});
    if (request && lnet.portal == selftest::rdma_portal) fields.push_back({96, 8, echoed, rpc});
    if (lnet.type == LnetType::get && lnet.portal == ping_portal) {
        fields.push_back({112, 4, free});  // The room for the answer.
    }
    if (parse_ping_reply(message.payload)) {
        fields.push_back({payload + 24, 4, free});  // How often its interfaces have changed.
    } else if (message.payload.size() == selftest::Message::size) {
        add_selftest_fields(fields, message);
    }
}

}  // namespace

std::vector<Step> read_transcript(const std::string& name) {
    const std::map<std::string, Step::Kind> kinds{{"connect", Step::Kind::connect},
                                                  {"accept", Step::Kind::accept},
                                                  {"reject", Step::Kind::reject},
                                                  {"send", Step::Kind::send}};
    std::istringstream lines{
        test::file_text(test::source_path("test/replay/transcripts/" + name + ".txt"))};
    std::vector<Step> steps;
    std::map<unsigned, Bytes> written;
    unsigned number = 0;
    for (std::string line, kind; std::getline(lines, line);) {
        Step step{.line = ++number};
        std::istringstream words{line};
        if (!(words >> step.node >> step.connection >> kind)) continue;
        step.bytes = read_bytes(words);
        if (kind == "write") {
            written[step.node] = step.bytes;
            continue;
        }
        step.kind = kinds.at(kind);
        if (const auto message = wire::decode(step.bytes);
            message && (message->type == Type::put_done || message->type == Type::get_done)) {
            step.written = std::exchange(written[step.node], {});
        }
        steps.push_back(std::move(step));
    }
    return steps;
}

std::vector<Field> variable_fields(const Step& step) {
    if (step.kind == Step::Kind::reject) return {{8, 8, chosen, stamp}};
    const wire::Message message = wire::decode(step.bytes).value();
    std::vector<Field> fields{{24, 8, chosen, stamp}, {40, 8, echoed, stamp}};
    // When credits go back depends on timing. The Player checks their sum instead.
    if (step.kind == Step::Kind::send) fields.push_back({7, 1, free});
    const auto add_sink = [&](std::size_t descriptor) {
        fields.push_back({descriptor, 4, free});       // Its key.
        fields.push_back({descriptor + 12, 8, free});  // Its address.
    };
    switch (message.type) {
        // ulnet asks for 256, which older kernels accept too.
        case Type::connreq:
        case Type::connack:
            fields.push_back({50, 2, message.type == Type::connreq ? chosen : echoed, fragments});
            break;
        case Type::get_req:
            add_sink(128);
            [[fallthrough]];
        case Type::put_req:
            fields.push_back({120, 8, chosen, cookie});
            [[fallthrough]];
        case Type::immediate:
            add_lnet_fields(fields, message);
            break;
        case Type::put_ack:
            add_sink(64);
            fields.push_back({56, 8, chosen, cookie});
            [[fallthrough]];
        case Type::put_done:
        case Type::get_done:
            fields.push_back({48, 8, echoed, cookie});
            break;
        default:
            break;
    }
    return fields;
}

}  // namespace ulnet::replay
