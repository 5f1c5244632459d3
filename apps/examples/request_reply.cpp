// A service that answers each request with the same bytes, on as many shards as it is given.
//
//     request_reply serve 1@shm 2                  two shards
//     request_reply call 2@shm 1@shm 8 256 1000000 8 bytes, 256 under way, a million in all
//
// A request and its reply are each one PUT. The request's header data says where the reply goes.

#include <array>
#include <cstring>
#include <vector>

#include "support.hpp"

using namespace ulnet;

constexpr std::uint8_t request_portal = 11, reply_portal = 12;
constexpr std::uint32_t max_request = 4096;

/// One shard's server. It hears only from that shard's peers, so it shares nothing.
class EchoServer {
public:
    explicit EchoServer(Node& node) : memory_{must(node.allocate(users_.size() * inbox_size))} {}

    void open(Shard& shard) {
        queue_ = must(shard.open());
        // While all the inboxes are full, requests wait.
        must(shard.set_lazy(request_portal, true));
        for (std::size_t index = 0; index < users_.size(); ++index) open_inbox(index);
    }

    void run(Shard& shard) {
        while (!shard.stopping()) {
            for (const Event& event : queue_.wait()) handle(event);
            // What does not fit now is offered again after the next pass.
            const Accepted accepted = queue_.put(replies_);
            if (accepted.refusal != Errc::exhausted) must(accepted.refusal);
            replies_.erase(replies_.begin(), replies_.begin() + accepted.count);
            answered += accepted.count;
        }
        queue_.close();
    }

    std::uint64_t answered = 0;

private:
    static constexpr std::size_t inbox_size = 65536;

    std::span<std::byte> inbox(std::size_t index) const {
        return memory_.bytes().subspan(index * inbox_size, inbox_size);
    }

    /// Requests land one after another, until there may be no room for the next.
    void open_inbox(std::size_t index) {
        users_[index] = 1;
        must(queue_.attach({.portal = request_portal,
                            .buffer = inbox(index),
                            .max_size = max_request,
                            .user = index}))
            .detach();
    }

    void handle(const Event& event) {
        if (event.type == EventType::put && event.ok()) {
            ++users_[event.user];
            replies_.push_back({.target = event.peer,
                                .portal = reply_portal,
                                .offset = static_cast<std::uint32_t>(event.header_data),
                                .payload = inbox(event.user).subspan(event.offset, event.length),
                                .user = event.user});
        }
        if (event.last && --users_[event.user] == 0) open_inbox(event.user);
    }

    /// For each inbox: its entry, and the replies that are being sent from it.
    std::array<unsigned, 8> users_{};
    Buffer memory_;
    Queue queue_;
    std::vector<Put> replies_;
};

/// Makes `count` calls, as many at once as `replies` has room for, and checks each answer.
void call(Shard& shard, Nid server, std::span<const std::byte> request,
          std::span<std::byte> replies, std::uint64_t count) {
    Queue queue = must(shard.open());
    const Entry entry =
        must(queue.attach({.portal = reply_portal, .buffer = replies, .manage_remote = true}));

    std::vector<Put> requests;
    std::uint64_t asked = 0, answered = 0;
    const auto ask = [&](std::size_t reply_offset) {
        if (asked++ >= count) return;
        requests.push_back({.target = server,
                            .portal = request_portal,
                            .header_data = reply_offset,
                            .payload = request});
    };
    for (std::size_t offset = 0; offset < replies.size(); offset += request.size()) ask(offset);

    for (Tick last_heard = shard.read_clock(); answered < count;) {
        const Accepted accepted = queue.put(requests);
        if (accepted.refusal != Errc::exhausted) must(accepted.refusal);
        requests.erase(requests.begin(), requests.begin() + accepted.count);

        for (const Event& event : queue.wait()) {
            must(event.status);
            if (event.type != EventType::put) continue;
            if (event.length != request.size() ||
                std::memcmp(&replies[event.offset], request.data(), event.length) != 0) {
                die("a reply differs from its request");
            }
            ++answered;
            ask(event.offset);
            last_heard = shard.now();
        }
        // A reply is the server's operation and not ours, so ulnet has no deadline for it.
        if (shard.now() - last_heard > std::chrono::seconds{30}) die("the server does not answer");
    }
}

int main(int argc, char** argv) {
    if (argc == 4 && argv[1] == std::string_view{"serve"}) {
        const auto shards = static_cast<unsigned>(to_number(argv[3], 1, 32));
        Node node = must(Node::start(argv[2], {.shards = shards}));
        std::vector<EchoServer> servers;
        while (servers.size() < shards) servers.emplace_back(node);
        serve(node, servers);
        for (const EchoServer& server : servers)
            std::cout << "answered " << server.answered << '\n';
    } else if (argc == 7 && argv[1] == std::string_view{"call"}) {
        const Nid server = must(parse_nid(argv[3]));
        const auto size = to_number(argv[4], 1, max_request), depth = to_number(argv[5], 1, 16384);
        const auto count = to_number(argv[6], 1, std::uint64_t{1} << 48);
        Node node = must(Node::start(argv[2]));
        const Buffer request = must(node.allocate(size));
        const Buffer replies = must(node.allocate(size * depth));
        for (std::size_t at = 0; at < size; ++at) request.data()[at] = std::byte(at % 251 + 1);

        const auto start = std::chrono::steady_clock::now();
        node.run(
            [&](Shard& shard) { call(shard, server, request.bytes(), replies.bytes(), count); });
        const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
        std::cout << static_cast<std::uint64_t>(count / time.count()) << " calls a second\n";
    } else {
        std::cerr << "usage: request_reply serve SPEC SHARDS\n"
                     "       request_reply call SPEC SERVER_NID SIZE DEPTH COUNT\n";
        return 2;
    }
}
