// Reads and writes a block_server's file, 1 MiB at a time, and rides out the server's restarts.
//
//     block_client 2@shm 1@shm write 0 < data
//     block_client 2@shm 1@shm read 0 5000000 > data

#include <optional>
#include <random>
#include <thread>

#include "block_protocol.hpp"
#include "support.hpp"

using namespace ulnet;
using namespace std::chrono_literals;

/// Empty if the server did not answer. Each attempt has a queue of its own: once that has closed,
/// no server can touch `data`, however late it acts.
std::optional<Verdict> attempt(Shard& shard, Nid server, const Request& request,
                               std::span<std::byte> data) {
    Queue queue = must(shard.open());
    const Entry data_entry =
        must(queue.attach({.portal = data_portal,
                           .match_bits = request.id,
                           .peer = server,
                           .buffer = data,
                           .access = request.is_write != 0 ? Access::get : Access::put,
                           .threshold = 1}));
    const Entry reply_entry = must(queue.attach(
        {.portal = reply_portal, .match_bits = request.id, .peer = server, .threshold = 1}));
    must(queue.put({.target = server,
                    .portal = request_portal,
                    .timeout_ms = attempt_ms,
                    .payload = std::as_bytes(std::span{&request, 1})}));

    const Tick deadline = shard.read_clock() + std::chrono::milliseconds{attempt_ms};
    while (shard.now() < deadline) {
        for (const Event& event : queue.wait()) {
            if (!event.ok()) return std::nullopt;
            if (event.type == EventType::put && event.portal == reply_portal) {
                return Verdict{event.header_data};
            }
        }
    }
    return std::nullopt;
}

/// Reading or writing a range twice does no harm, so it is simply tried until it is answered.
void transfer(Node& node, Nid server, bool is_write, std::uint64_t offset,
              std::span<std::byte> data) {
    static std::uint64_t next_id = std::uint64_t{std::random_device{}()} << 32;
    const auto deadline = std::chrono::steady_clock::now() + 60s;
    while (std::chrono::steady_clock::now() < deadline) {
        const Request request{next_id++, offset, static_cast<std::uint32_t>(data.size()), is_write};
        std::optional<Verdict> verdict;
        node.run([&](Shard& shard) { verdict = attempt(shard, server, request, data); });
        if (verdict == done) return;
        if (verdict) die("the range lies outside the server's file");
        std::cerr << "no answer at offset " << offset << "; trying again" << std::endl;
        std::this_thread::sleep_for(200ms);
    }
    die("the server has not come back");
}

int main(int argc, char** argv) {
    const bool is_write = argc == 5 && argv[3] == std::string_view{"write"};
    if (!is_write && (argc != 6 || argv[3] != std::string_view{"read"})) {
        std::cerr << "usage: block_client SPEC SERVER_NID write OFFSET < DATA\n"
                     "       block_client SPEC SERVER_NID read OFFSET LENGTH > DATA\n";
        return 2;
    }
    const Nid server = must(parse_nid(argv[2]));
    std::uint64_t offset = to_number(argv[4], 0, INT64_MAX);
    const std::uint64_t end = is_write ? UINT64_MAX : offset + to_number(argv[5], 0, INT64_MAX);

    Node node = must(Node::start(argv[1]));
    const Buffer buffer = must(node.allocate(max_payload));
    char* const text = reinterpret_cast<char*>(buffer.data());
    // Standard input and output may block, so they are used here and not on the shard.
    for (std::size_t length = 0; offset < end; offset += length) {
        length = std::min<std::uint64_t>(max_payload, end - offset);
        if (is_write && (length = std::cin.read(text, length).gcount()) == 0) break;
        transfer(node, server, is_write, offset, buffer.bytes().first(length));
        if (!is_write && !std::cout.write(text, length).flush()) die("cannot write the output");
    }
}
