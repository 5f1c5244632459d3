#pragma once

#include <array>
#include <string>

#include <ulnet/ulnet.hpp>

#include "conformance/rig.hpp"

namespace ulnet::stack {

/// A node on the model's port, whose one shard the test polls.
struct Station {
    explicit Station(const std::string& interface)
        : node{conformance::must(Node::start(interface, {.nodes = 2, .polled_by_caller = true}))} {}

    Node node;
    Nid nid = node.nids().front();
    Buffer memory = conformance::must(node.allocate(4 * max_payload));
    Shard& shard = node.shard(0);
    Queue queue = shard.open().value();
};

}  // namespace ulnet::stack
