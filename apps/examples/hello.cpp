// One PUT between two processes:   hello 1@shm   and then   hello 2@shm 1@shm

#include <array>
#include <iostream>

#include <ulnet/ulnet.hpp>

constexpr std::uint8_t portal = 10;

bool receive(ulnet::Queue& queue) {
    std::array<char, 64> text{};
    // The entry lets one PUT land in `text`.
    const auto entry = queue.attach(
        {.portal = portal, .buffer = std::as_writable_bytes(std::span{text}), .threshold = 1});
    std::cout << "ready" << std::endl;
    std::span<const ulnet::Event> events;
    while (entry && events.empty()) events = queue.wait();
    if (!entry || !events[0].ok()) return false;
    std::cout << to_string(events[0].peer) << " says: ";
    std::cout << std::string_view{text.data(), events[0].length} << '\n';
    return true;
}

bool send(ulnet::Queue& queue, ulnet::Nid target) {
    const std::string_view text = "hello";
    ulnet::Errc status =
        queue.put({.target = target, .portal = portal, .payload = std::as_bytes(std::span{text})});
    // An operation that is accepted ends in exactly one event.
    std::span<const ulnet::Event> events;
    while (status == ulnet::Errc::ok && events.empty()) events = queue.wait();
    if (!events.empty()) status = events[0].status;
    std::cout << describe(status) << '\n';
    return status == ulnet::Errc::ok;
}

int main(int argc, char** argv) {
    if (argc < 2) return std::cerr << "usage: hello SPEC [TARGET_NID]\n", 2;
    const auto target = argc > 2 ? ulnet::parse_nid(argv[2]) : ulnet::any_nid;
    auto node = target.and_then([&](ulnet::Nid) { return ulnet::Node::start(argv[1]); });
    if (!node) return std::cerr << node.error().message << '\n', 1;
    bool done = false;
    node->run([&](ulnet::Shard& shard) {  // This runs on the shard's own core.
        ulnet::Queue queue = shard.open().value();
        done = argc > 2 ? send(queue, *target) : receive(queue);
    });
    return done ? 0 : 1;
}
