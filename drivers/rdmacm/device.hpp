#pragma once

#include <memory>
#include <vector>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "rdmacm/channel.hpp"
#include "rdmacm/host_address.hpp"
#include "rdmacm/listener.hpp"
#include "rdmacm/open.hpp"

namespace ulnet::driver::rdmacm {

class RdmaDevice final : public Device {
public:
    RdmaDevice(const DeviceRequest& request, std::string_view driver, HostAddress host,
               Listener listener, std::unique_ptr<Adapter> adapter);
    /// Makes the queues, and listens.
    Result<> start(unsigned shards, const Backend& backend);

    Traits traits() const override;
    std::uint32_t address() const override { return host_.address; }
    void describe(InterfaceStatus& status) const override;
    void set_tunables(const Tunables& tunables) override { tunables_ = tunables; }
    QueueCore& queue(unsigned shard) override { return *queues_[shard]; }
    Result<MemoryKey> register_memory(std::span<std::byte> bytes) override;
    void deregister_memory(MemoryKey key) override;
    Result<std::unique_ptr<Channel>> resolve(std::uint32_t address) override;
    int event_fd() const override { return sources_.fd(); }
    bool next_event(DeviceEvent& event) override;

    // For its channels.

    const Tunables& tunables() const noexcept { return tunables_; }
    rdma_event_channel& events() const noexcept { return *listener_.events; }
    void report_failure(RdmaChannel& channel);
    /// Destroys the identifier, for which the kernel sends the reject, disconnect or reply that
    /// is due. While the link is down, that waits for it to return.
    void hang_up(IdHandle id);

private:
    enum class Link : std::uint8_t { up, down, removed };

    // Each is true if it has filled in the event.
    bool read_connection_event(DeviceEvent& event);
    bool read_adapter_event(DeviceEvent& event);
    bool read_own_event(DeviceEvent& event);
    bool give_up_on(int source, DeviceEvent& event);
    bool check_link(DeviceEvent& event);
    bool report_link(Link link, DeviceEvent& event);
    bool report_removal(const char* cause, DeviceEvent& event);

    std::string_view driver_;
    Tunables tunables_;
    HostAddress host_;
    Link link_ = Link::up;
    Listener listener_;
    std::unique_ptr<Adapter> adapter_;
    Steward steward_;
    std::vector<std::unique_ptr<QueueCore>> queues_;
    AddressWatch address_watch_;
    std::vector<IdHandle> hanging_up_;
    List<RdmaChannel> failed_;
    Bell own_events_;
    DescriptorSet sources_;
};

}  // namespace ulnet::driver::rdmacm
