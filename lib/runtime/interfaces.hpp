#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "lnd/connector.hpp"
#include "lnd/regions.hpp"
#include "runtime/postman.hpp"

namespace ulnet::runtime {

/// A node's interfaces and the devices under them, as they come, fail, return and go.
class Interfaces {
public:
    Interfaces(Host& host, Postman& postman, lnd::Regions& regions);
    /// The connector's channels must have gone.
    ~Interfaces();

    /// Before anything else.
    void serve(lnd::Connector& connector) noexcept { connector_ = &connector; }

    Result<Nid> add(const InterfaceSettings& settings);
    /// Its connections finish what they can first. It is gone once `removing` is false.
    Result<> remove(Nid nid);
    bool removing() const;
    Result<> set_tunables(Nid nid, const Tunables& tunables);

    Result<unsigned> register_memory(std::span<std::byte> bytes);
    void deregister_memory(unsigned region);

    /// Handles the devices' events, and goes on with removals and recoveries.
    bool step(Tick now);
    Tick next_deadline() const;
    /// One shard has let go of the device.
    void detached(unsigned port) { --ports_[port]->attached_shards; }

    /// The primary first.
    std::vector<Nid> nids() const;
    std::vector<InterfaceSettings> settings() const;
    void describe(std::vector<InterfaceStatus>& rows) const;

private:
    /// A listening address. Nets that have the same address and service share one.
    struct Port {
        enum class State : std::uint8_t { open, closing, detaching, absent };
        InterfaceSettings settings;
        std::unique_ptr<driver::Device> device;
        State state = State::absent;
        bool link_up = true;
        unsigned attached_shards = 0;
        Tick retry_at{};
    };
    struct Member {
        InterfaceSettings settings;
        unsigned port;
        std::uint64_t seniority;
        bool leaving = false;
    };

    std::vector<unsigned> ids() const;
    Result<unsigned> find(Nid nid) const;
    std::optional<unsigned> port_shared_by(const InterfaceSettings& settings) const;
    template <class Visit>
    void for_each_member(unsigned port, Visit&& visit);
    Result<> open(unsigned port);
    void close(unsigned port);
    void bind(unsigned id);
    void publish(unsigned id);
    void on_link_event(unsigned port, driver::DeviceEvent::Kind kind);
    bool advance(unsigned port, Tick now);
    void deregister_regions(unsigned port, unsigned region_limit);
    void deregister_from_ports(unsigned region, unsigned port_limit);

    Host& host_;
    Postman& postman_;
    lnd::Regions& regions_;
    lnd::Connector* connector_ = nullptr;
    std::array<std::optional<Port>, max_interfaces> ports_;
    std::array<std::optional<Member>, max_interfaces> members_;
    std::uint64_t added_ = 0;
};

}  // namespace ulnet::runtime
