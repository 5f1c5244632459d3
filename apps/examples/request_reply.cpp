// A service that looks up values by key, on as many shards as it is given.
//
//     request_reply serve 1@shm 8 2                 values of 8 bytes, two shards
//     request_reply call 2@shm 1@shm 8 256 1000000  256 calls under way, a million in all
//
// A request is an empty PUT. Its header data holds the key, and where the reply, a PUT too, goes.

#include <algorithm>
#include <vector>

#include "support.hpp"

using namespace ulnet;

constexpr std::uint8_t request_portal = 11, reply_portal = 12;
constexpr std::uint32_t key_count = 16, max_value = 65536;

/// A key's value is this, repeated.
constexpr std::byte letter_of(std::uint64_t key) { return std::byte('a' + key); }

/// Sends what the queue has room for. The rest stays, to be offered again after the next pass.
std::size_t send(Queue& queue, std::vector<Put>& burst) {
    const Accepted accepted = queue.put(burst);
    if (accepted.refusal != Errc::exhausted) must(accepted.refusal);
    burst.erase(burst.begin(), burst.begin() + accepted.count);
    return accepted.count;
}

/// One shard's server. It hears only from that shard's peers, and the values never change, so
/// the shards need no lock.
class alignas(64) Server {
public:
    explicit Server(std::span<const std::byte> values) : values_{values} {}

    void open(Shard& shard) {
        queue_ = must(shard.open());
        must(queue_.attach({.portal = request_portal, .manage_remote = true})).detach();
    }

    void run(Shard& shard) {
        const std::size_t size = values_.size() / key_count;
        std::vector<Put> replies;
        while (!shard.stopping()) {
            for (const Event& event : queue_.wait()) {
                // The other events are those of our replies. A client that has gone loses its own.
                if (event.type != EventType::put) continue;
                const std::size_t key = (event.header_data >> 32) % key_count;
                // Built in place: push_back would copy it, and stall on the stores just made.
                replies.emplace_back() = {.target = event.peer,
                                          .portal = reply_portal,
                                          .header_data = key,
                                          .offset = static_cast<std::uint32_t>(event.header_data),
                                          .payload = values_.subspan(key * size, size)};
            }
            answered += send(queue_, replies);
        }
        queue_.close();
    }

    std::uint64_t answered = 0;

private:
    std::span<const std::byte> values_;
    Queue queue_;
};

/// Makes `count` calls, as many at once as `replies` has room for values of `size` bytes.
void call(Shard& shard, Nid server, std::span<std::byte> replies, std::size_t size,
          std::uint64_t count) {
    Queue queue = must(shard.open());
    const Entry entry =
        must(queue.attach({.portal = reply_portal, .buffer = replies, .manage_remote = true}));

    std::vector<Put> requests;
    std::uint64_t asked = 0, answered = 0;
    const auto ask = [&](std::uint64_t offset) {
        if (asked == count) return;
        const std::uint64_t key = asked++ % key_count;
        requests.emplace_back() = {
            .target = server, .portal = request_portal, .header_data = key << 32 | offset};
    };
    for (std::size_t offset = 0; offset < replies.size(); offset += size) ask(offset);

    for (Tick last_heard = shard.read_clock(); answered < count;) {
        send(queue, requests);
        const std::uint64_t before = answered;
        for (const Event& event : queue.wait()) {
            must(event.status);
            if (event.type != EventType::put) continue;
            if (event.length != size || replies[event.offset] != letter_of(event.header_data)) {
                die("that is not the key's value; has the server another size?");
            }
            ++answered;
            ask(event.offset);
        }
        // A reply is the server's operation and not ours, so ulnet has no deadline for it.
        if (answered != before) last_heard = shard.now();
        if (shard.now() - last_heard > std::chrono::seconds{30}) die("the server does not answer");
    }
}

int main(int argc, char** argv) {
    if (argc == 5 && argv[1] == std::string_view{"serve"}) {
        const std::size_t size = to_number(argv[3], 1, max_value);
        const auto shards = static_cast<unsigned>(to_number(argv[4], 1, 32));
        Node node = must(Node::start(argv[2], {.shards = shards}));
        const Buffer values = must(node.allocate(key_count * size));
        for (unsigned key = 0; key < key_count; ++key) {
            std::fill_n(values.data() + key * size, size, letter_of(key));
        }
        std::vector<Server> servers;
        while (servers.size() < shards) servers.emplace_back(values.bytes());
        serve(node, servers);
        for (const Server& server : servers) std::cout << "answered " << server.answered << '\n';
    } else if (argc == 7 && argv[1] == std::string_view{"call"}) {
        const Nid server = must(parse_nid(argv[3]));
        const auto size = to_number(argv[4], 1, max_value), depth = to_number(argv[5], 1, 16384);
        const auto count = to_number(argv[6], 1, std::uint64_t{1} << 48);
        Node node = must(Node::start(argv[2]));
        const Buffer replies = must(node.allocate(size * depth));

        const auto start = std::chrono::steady_clock::now();
        node.run([&](Shard& shard) { call(shard, server, replies.bytes(), size, count); });
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        std::cout << static_cast<std::uint64_t>(count / time.count()) << " calls a second\n";
    } else {
        std::cerr << "usage: request_reply serve SPEC SIZE SHARDS\n"
                     "       request_reply call SPEC SERVER_NID SIZE DEPTH COUNT\n";
        return 2;
    }
}
