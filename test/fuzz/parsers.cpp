// The targets that need no state.

#include <algorithm>
#include <array>
#include <random>

#include <ulnet/config.hpp>
#include <ulnet/ping.hpp>

#include "fuzz/target.hpp"
#include "support/kernel_messages.hpp"
#include "wire/message.hpp"
#include "wire/ping_info.hpp"

namespace ulnet::fuzz {
namespace {

/// Frames, and the private data of requests, accepts and rejects.
void run_message(std::span<const std::byte> input) {
    if (const auto reject = wire::decode_reject(input)) {
        std::array<std::byte, wire::reject_size> bytes{};
        wire::encode(*reject, bytes.data());
        const auto again = wire::decode_reject(bytes);
        require(
            again && again->reason == reject->reason && again->incarnation == reject->incarnation,
            "a reject means the same when it is written again");
    }
    wire::decode_offer(input.subspan(std::min(input.size(), wire::connection_message_size)));

    const auto message = wire::decode(input);
    if (!message) return;
    require(wire::valid(message->lnet), "an LNet header is valid");
    require(message->type != wire::Type::immediate ||
                message->lnet.payload_length <= message->payload.size(),
            "an IMMEDIATE holds its payload");
    std::array<char, 96> line{};
    wire::print(*message, line);
    // This reads all of the payload and of the descriptor.
    const Bytes bytes = encoded(*message);
    const auto again = wire::decode(bytes);
    require(bytes.size() <= input.size(), "a message lies within its frame");
    require(again && encoded(*again) == bytes, "a message means the same when it is written again");
}

std::vector<Bytes> message_seeds() {
    std::vector<Bytes> seeds;
    for (const auto& [type, bytes] : test::kernel_messages()) {
        seeds.push_back(bytes);
        if (auto message = wire::decode(bytes)) {
            message->order = wire::foreign_order;
            message->version = wire::version_1;
            seeds.push_back(encoded(*message));
            message->checksummed = true;
            seeds.push_back(encoded(*message));
        }
    }
    return seeds;
}

void run_ping(std::span<const std::byte> input) {
    const auto reply = parse_ping_reply(input);
    require(!reply || wire::ping_info_size(reply->interfaces.size()) <= input.size(),
            "ping info lists no more interfaces than it holds");
}

std::vector<Bytes> ping_seeds() {
    std::vector<Bytes> seeds;
    for (const auto& [type, bytes] : test::kernel_messages()) {
        const auto message = wire::decode(bytes);
        if (!message || !wire::decode_ping_info(message->payload)) continue;
        seeds.emplace_back(message->payload.begin(), message->payload.end());
    }
    return seeds;
}

void run_config(std::span<const std::byte> input) {
    static const HostFacts host{.addresses = {{"ib0", 0xc0000214}, {"ib1", 0xc0000215}}};
    static const Config blank;
    const ConfigText file{"file", {reinterpret_cast<const char*>(input.data()), input.size()}};
    Config config = blank, again = blank;
    if (!config.parse({&file, 1}, host)) return;
    require(validate(config.settings()).has_value(), "settings that are read are valid");
    require(config.warning().find('\n') == std::string::npos, "the warning is one line");
    const ConfigText saved{"saved", config.to_yaml()};
    const auto parsed = again.parse({&saved, 1}, host);
    require(parsed.has_value(), parsed ? "" : parsed.error().message);
    require(again.settings() == config.settings(), "a saved file gives the same settings");
}

std::vector<Bytes> config_seeds() {
    std::vector<std::string> texts{
        "ip2nets: [{net-spec: o2ib, ip-range: &r [192.0.2.0/24]}, {net-spec: tcp, ip-range: *r}]\n"
        "udsp: [{idx: 0, <<: {src: o2ib}}]\nrouting: {enable: 1}\npeer: [nid: '::1@tcp']\n",
        "options lnet ip2nets=\"o2ib(ib0[1]) 192.0.*.*; tcp 10.*.*.*\" routes='tcp[1-2] 1@shm:1'"};
    for (const auto* name : {"lnet.conf", "modprobe.conf", "shm.conf"}) {
        texts.push_back(test::file_text(test::source_path("config/samples/") + name));
    }
    std::vector<Bytes> seeds;
    for (const auto& text : texts) {
        const auto bytes = std::as_bytes(std::span{text});
        seeds.emplace_back(bytes.begin(), bytes.end());
    }
    return seeds;
}

}  // namespace

const Target message_target{"message", run_message, message_seeds, 100'000};
const Target ping_target{"ping", run_ping, ping_seeds, 100'000};
const Target config_target{"config", run_config, config_seeds, 5'000};

Bytes encoded(const wire::Message& message) {
    Bytes bytes(wire::max_message_size);
    bytes.resize(wire::encode(message, bytes.data()));
    return bytes;
}

std::vector<Bytes> random_scripts() {
    std::mt19937 random{1};
    std::vector<Bytes> scripts(64);
    for (Bytes& script : scripts) {
        script.resize(32 + random() % 480);
        // Small numbers are the ordinary choices, which keep a connection alive.
        for (std::byte& byte : script)
            byte = static_cast<std::byte>(random() >> (24 + random() % 8));
    }
    return scripts;
}

}  // namespace ulnet::fuzz
