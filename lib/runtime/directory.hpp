#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "lnd/connector.hpp"
#include "runtime/postman.hpp"

namespace ulnet::runtime {

/// Which NIDs are one node, and which shard each node belongs to.
class Directory final : public lnd::Connector::Owner {
public:
    explicit Directory(Postman& postman) : postman_{postman}, loads_(postman.shard_count()) {}
    virtual ~Directory() = default;

    unsigned shard_for(Nid remote) override { return place(remote, std::nullopt); }
    std::optional<unsigned> owner_of(Nid remote) const override;
    void command(unsigned shard, const lnd::Command& command) override {
        postman_.send(shard, command);
    }

    /// A node that has no shard yet goes to `preferred`, or else to the least loaded.
    unsigned place(Nid nid, std::optional<unsigned> preferred);
    void handle(unsigned shard, const lnet::Notice& notice);

    Result<> add_peers(std::span<const PeerSettings> peers);
    Result<> remove_peer(Nid primary);
    std::vector<PeerSettings> configured_peers() const;

    Result<> add_route(const RouteSettings& route);
    Result<> remove_route(Net net, Nid gateway);
    const std::vector<RouteSettings>& routes() const noexcept { return routes_; }

    std::size_t nid_count() const noexcept { return nodes_.size(); }

private:
    struct RemoteNode {
        PeerSettings peer;
        std::optional<std::uint64_t> configured;  ///< Its place among the configured ones.
        std::optional<unsigned> shard;
    };
    using NodePointer = std::shared_ptr<RemoteNode>;

    RemoteNode& obtain(Nid nid);
    void regroup(PeerSettings peer, std::optional<std::uint64_t> configured,
                 std::optional<unsigned> shard);
    void dissolve(const NodePointer& node, std::span<const Nid> leaving);
    void assign(RemoteNode& node, std::optional<unsigned> shard);
    bool routed(const RemoteNode& node) const;
    static lnet::Placement placement_of(const RemoteNode& node);

    Postman& postman_;
    std::unordered_map<Nid, NodePointer> nodes_;
    std::vector<std::size_t> loads_;
    std::vector<RouteSettings> routes_;
    std::uint64_t configurations_ = 0;
};

}  // namespace ulnet::runtime
