#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/directory.hpp"
#include "runtime/interfaces.hpp"

namespace ulnet::runtime {

/// All of a node that may block, as one object for one thread. It owns the shards' objects too.
/// Destroying it before it has `stopped` is like killing the node.
class Management {
public:
    /// For each shard: room for small buffers to stand in for unregistered ones.
    static constexpr std::size_t control_bytes = 65536;
    static constexpr unsigned max_shards = Mailbox::management;
    /// For each shard.
    static std::size_t pool_bytes(const Limits& limits);

    /// `control` lies within `heap`. It returns once every interface listens.
    static Result<std::unique_ptr<Management>> create(const Settings& settings, unsigned shards,
                                                      Host& host, std::span<std::byte> heap,
                                                      std::span<std::byte> control);
    ~Management();

    /// Returns whether it had work. If so, there may be more.
    bool step(Tick now);
    Tick next_deadline() const;

    unsigned shard_count() const noexcept { return shards_.size(); }
    ShardCore& shard(unsigned index) noexcept { return *shards_[index]; }
    /// It runs after the shard has obeyed every earlier order.
    void post(unsigned shard, ShardTask& task) { postman_.send(shard, &task); }

    /// This and the shards must be stepped until it has `stopped`.
    void begin_stop();
    bool stopped() const;

    // See Node for these.

    Result<unsigned> register_memory(std::span<std::byte> bytes) {
        return interfaces_.register_memory(bytes);
    }
    void deregister_memory(unsigned region) { interfaces_.deregister_memory(region); }
    std::vector<Nid> nids() const { return interfaces_.nids(); }
    Settings settings() const;
    Result<Nid> add_interface(const InterfaceSettings& interface);
    Result<> remove_interface(Nid nid);
    bool removing() const { return interfaces_.removing(); }
    Result<> set_tunables(Nid nid, const Tunables& tunables) {
        return interfaces_.set_tunables(nid, tunables);
    }
    Result<> set_global(const GlobalSettings& global);
    Result<> add_route(const RouteSettings& route);
    Result<> remove_route(Net net, Nid gateway) { return directory_.remove_route(net, gateway); }
    Result<> add_peers(std::span<const PeerSettings> peers) { return directory_.add_peers(peers); }
    Result<> remove_peer(Nid primary) { return directory_.remove_peer(primary); }
    Result<unsigned> place(Nid peer, std::optional<unsigned> preferred);
    Result<> disconnect(Nid peer);
    Result<> trace(Nid peer, bool on);
    Result<> inject(const Fault& fault);
    void clear_faults();

    /// The interfaces and the peer records. A Survey of each shard gives the rest.
    void describe(Status& status) const;
    void clear_statistics() { connector_.clear_statistics(); }
    /// Enough for a Survey of any shard.
    std::size_t survey_rows() const;

private:
    struct Pulse {
        std::uint64_t passes = 0;
        bool silent = false;
    };

    Management(const Settings& settings, unsigned shards, Host& host, std::span<std::byte> heap);
    Result<> start(const Settings& settings, std::span<std::byte> control);
    bool read_reports(unsigned shard);
    void check_pulses();
    Result<> starve(const std::string& pool);
    lnd::Connector& connector_now();

    Host& host_;
    const Limits limits_;
    GlobalSettings global_;
    Wiring wiring_;
    Postman postman_{wiring_, host_};
    lnd::Regions regions_;
    Directory directory_{postman_};
    Interfaces interfaces_{host_, postman_, regions_};
    lnd::Connector connector_;
    std::vector<std::unique_ptr<ShardCore>> shards_;
    std::vector<Pulse> pulses_;
    Tick now_{}, next_pulse_check_{};
};

}  // namespace ulnet::runtime
