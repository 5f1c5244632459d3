#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <ulnet/driver.hpp>

#include "base/list.hpp"
#include "base/log.hpp"
#include "shm/channel.hpp"
#include "shm/peer_maps.hpp"
#include "shm/queue.hpp"

namespace ulnet::driver::shm {

class ShmDevice final : public Device {
public:
    static Result<std::unique_ptr<Device>> open(const DeviceRequest& request);
    explicit ShmDevice(const DeviceRequest& request);
    ~ShmDevice() override;

    Traits traits() const override;
    std::uint32_t address() const override { return *interface_.address; }
    void describe(InterfaceStatus& status) const override;
    void set_tunables(const Tunables& tunables) override { interface_.tunables = tunables; }
    ShmQueue& queue(unsigned shard) override { return *queues_[shard]; }
    Result<MemoryKey> register_memory(std::span<std::byte>) override { return MemoryKey{}; }
    void deregister_memory(MemoryKey) override {}
    Result<std::unique_ptr<Channel>> resolve(std::uint32_t address) override;
    int event_fd() const override { return epoll_.get(); }
    bool next_event(DeviceEvent& event) override;

    // For its channels.

    bool watch(int operation, int file, std::uint32_t events, void* tag) noexcept;
    void retry_soon(ShmChannel& channel);
    /// Logs why a connection was refused.
    void warn(const std::string& cause);
    /// The same for an error of `receive_greeting`.
    void explain(Errc error);
    PeerMaps& peer_maps() noexcept { return peer_maps_; }
    int heap_fd() const noexcept { return heap_.fd(); }
    /// True in a forked child, which shares the epoll set with its parent.
    bool inherited() const noexcept { return process_ != ::getpid(); }

private:
    Result<> start(unsigned shards);
    Result<> listen();
    void accept_caller();
    bool step(ShmChannel& channel, DeviceEvent& event);
    void start_timer(std::chrono::nanoseconds delay);
    void retry();

    InterfaceSettings interface_;
    Heap& heap_;
    pid_t process_ = ::getpid();
    FileDescriptor epoll_, timer_, help_;
    OwnSocket listener_;
    log::Limited warnings_;
    PeerMaps peer_maps_;
    std::vector<std::unique_ptr<ShmQueue>> queues_;
    List<ShmChannel> retrying_;
    /// Accepted, and yet to say what they want.
    std::map<const ShmChannel*, std::unique_ptr<ShmChannel>> callers_;
};

}  // namespace ulnet::driver::shm
