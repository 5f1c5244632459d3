#pragma once

/// \file
/// Nodes in one process, among them one that speaks selftest by hand.

#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <ulnet/selftest.hpp>

#include "support/selftest_requests.hpp"

namespace ulnet::selftest::lab {

/// Long enough for anything that should happen, on a loaded machine.
inline constexpr std::chrono::seconds patience{20};

template <class T>
T must(Result<T> result) {
    if (!result) throw std::runtime_error{result.error().message};
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <class Condition>
bool eventually(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    return true;
}

constexpr Nid nid(std::uint32_t address) { return Nid::of(Net::of(NetType::shm), address); }

inline Node start_node(std::uint32_t address, bool extensions, Launch launch = {}) {
    launch.nodes = 8;
    return must(Node::start(to_string(nid(address)) + ",domain=selftest" +
                                std::to_string(getpid()) + (extensions ? "" : ",extensions=off"),
                            launch));
}

/// A node with a TestNode on it.
struct Tested {
    Tested(std::uint32_t address, bool extensions, const TestNodeOptions& options = {},
           unsigned shards = 1)
        : node{start_node(address, extensions, {.shards = shards})},
          selftest{must(TestNode::start(node, options))} {}

    Node node;
    TestNode selftest;
};

/// Runs `count` RPCs to each server from a node with one shard.
inline std::vector<Completion> run_client(Node& node, const ClientOptions& options,
                                          unsigned count) {
    Client client = must(Client::create(node, options));
    std::vector<Completion> ended;
    std::vector<unsigned> started(options.servers.size());
    node.run([&](Shard& shard) {
        ASSERT_EQ(client.open(shard), Errc::ok);
        while (ended.size() < count * started.size()) {
            for (unsigned server = 0; server < started.size(); ++server) {
                while (started[server] < count && client.start(server)) ++started[server];
            }
            client.submit();
            shard.wait(std::chrono::milliseconds{1});
            for (const Completion& completion : client.collect()) ended.push_back(completion);
        }
        client.close();
    });
    return ended;
}

/// A node that sends and answers exactly the bytes that a test gives it.
class HandPeer {
public:
    HandPeer(std::uint32_t address, bool extensions)
        : node_{start_node(address, extensions, {.polled_by_caller = true})},
          memory_{must(node_.allocate(max_payload))},
          queue_{*node_.shard(0).open()} {
        EXPECT_EQ(node_.shard(0).set_lazy(test_portal, true), Errc::ok);
    }

    std::span<std::byte> bulk(std::size_t length) { return memory_.bytes().first(length); }

    /// Sends the first `length` bytes of a request, and exposes buffers under the ids in it.
    void send(Nid target, const requests::Request& request, std::span<std::byte> exposed = {},
              std::size_t length = Message::size) {
        reply_entry_ = expose(rdma_portal, request.message.get(field::reply_id), reply_.bytes);
        reply_tag_ = last_tag_;
        bulk_entry_ = exposed.empty()
                          ? Entry{}
                          : expose(rdma_portal, request.message.get(field::bulk_id), exposed);
        put(target, portal_of(request.procedure), static_cast<std::uint64_t>(request.procedure),
            std::span{request.message.bytes}.first(length));
    }
    /// The reply to the last request sent.
    Message reply() {
        await(reply_tag_);
        return reply_;
    }
    Message ask(Nid target, requests::Request request, std::span<std::byte> exposed = {}) {
        request.message.set(field::reply_id, ++last_id_);
        if (!exposed.empty()) request.message.set(field::bulk_id, ++last_id_);
        send(target, request, exposed);
        return reply();
    }

    /// Waits for a test request.
    Message receive(Procedure procedure) {
        Message request;
        const Entry entry =
            expose(test_portal, static_cast<std::uint64_t>(procedure), request.bytes);
        await(last_tag_);
        return request;
    }
    /// Answers a request with `reply`, after `data` if there is any.
    void answer(Nid client, const Message& request, const Message& reply,
                std::span<const std::byte> data = {}) {
        if (!data.empty()) put(client, rdma_portal, request.get(field::bulk_id), data);
        put(client, rdma_portal, request.get(field::reply_id), reply.bytes);
    }

    /// Keeps this node running until `condition` holds.
    template <class Condition>
    bool until(Condition condition) {
        return eventually([&] {
            for (int pass = 0; pass < 16; ++pass) {
                for (const Event& event : queue_.poll()) {
                    if (event.ok() && event.type != EventType::unlinked)
                        seen_.push_back(event.user);
                }
            }
            return condition();
        });
    }

private:
    Entry expose(std::uint8_t portal, std::uint64_t match_bits, std::span<std::byte> buffer) {
        return *queue_.attach({.portal = portal,
                               .match_bits = match_bits,
                               .buffer = buffer,
                               .access = Access::both,
                               .threshold = 1,
                               .user = ++last_tag_});
    }
    void put(Nid target, std::uint8_t portal, std::uint64_t match_bits,
             std::span<const std::byte> payload) {
        EXPECT_EQ(queue_.put({.target = target,
                              .portal = portal,
                              .match_bits = match_bits,
                              .payload = payload,
                              .user = ++last_tag_}),
                  Errc::ok);
        await(last_tag_);
    }
    void await(std::uint64_t tag) {
        if (!until([&] { return std::count(seen_.begin(), seen_.end(), tag) != 0; })) {
            throw std::runtime_error{"an expected message did not pass"};
        }
    }

    Node node_;
    Buffer memory_;
    Message reply_;
    Queue queue_;
    Entry reply_entry_, bulk_entry_;
    std::uint64_t last_tag_ = 0, reply_tag_ = 0, last_id_ = 1000;
    std::vector<std::uint64_t> seen_;
};

}  // namespace ulnet::selftest::lab
