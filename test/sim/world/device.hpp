#pragma once

/// \file
/// The simulated driver's Device and Queue.

#include <list>
#include <map>

#include "sim/world/endpoint.hpp"

namespace ulnet::sim {

class SimQueue final : public driver::Queue {
public:
    SimQueue(SimDevice& device, unsigned shard) : device_{device}, shard_{shard} {}

    void adopt(driver::Lane& lane, void* owner) noexcept override;
    void drain(driver::Lane& lane) noexcept override;
    void flush() noexcept override;
    std::size_t poll(std::span<driver::Completion> out) noexcept override;
    bool arm() noexcept override;
    void disarm() noexcept override { armed_ = false; }
    int wake_fd() const noexcept override { return -1; }

    bool on_own_thread() const;
    bool take(Resource resource);
    void give_back(Resource resource, unsigned count);
    unsigned in_use(Resource resource) const { return in_use_[static_cast<unsigned>(resource)]; }
    void complete(Endpoint& lane, driver::Completion completion, unsigned slots = 0);
    /// Reports `woken`.
    void wake();

    List<Endpoint, OnQueue> lanes;
    List<Endpoint, Staged> staged;

private:
    struct Entry {
        Endpoint* lane;
        driver::Completion completion;
        unsigned slots;
    };
    void add(const Entry& entry);

    SimDevice& device_;
    unsigned shard_;
    std::list<Entry> entries_;
    std::array<unsigned, resource_count> in_use_{};
    bool armed_ = false;
};

class SimDevice final : public driver::Device {
public:
    /// Stands for the descriptors that a real device makes readable.
    class Sleeper {
    public:
        virtual void event_ready(SimDevice& device) = 0;
        /// Only while the queue is armed.
        virtual void completion_ready(unsigned shard) = 0;
        virtual void device_closed(SimDevice& /*device*/) {}

    protected:
        ~Sleeper() = default;
    };

    SimDevice(Port& port, unsigned shards, Sleeper& sleeper, int fd, bool scripted = false);
    ~SimDevice() override;

    driver::Traits traits() const override { return port.hardware.traits; }
    std::uint32_t address() const override { return port.address; }
    void describe(InterfaceStatus& status) const override;
    SimQueue& queue(unsigned shard) override { return *queues_.at(shard); }
    Result<driver::MemoryKey> register_memory(std::span<std::byte> bytes) override;
    void deregister_memory(driver::MemoryKey key) override;
    Result<std::unique_ptr<driver::Channel>> resolve(std::uint32_t address) override;
    int event_fd() const override { return fd_; }
    bool next_event(driver::DeviceEvent& event) override;

    bool listens() const { return !removed_ && !dead_; }
    bool has_events() const { return !events_.empty(); }
    bool holds(const driver::Memory& memory) const;
    std::size_t registrations() const { return registrations_.size(); }
    void raise(driver::DeviceEvent event, Endpoint* about = nullptr);
    void wake_queues();
    void remove();
    /// Its process has been killed, so the contract no longer binds.
    void die(bool quietly);

    Port& port;
    Sleeper& sleeper;
    const bool scripted;
    List<Endpoint, OnDevice> endpoints;
    unsigned lanes = 0;

private:
    struct Pending {
        driver::DeviceEvent event;
        Endpoint* about;
    };

    int fd_;
    std::vector<std::unique_ptr<SimQueue>> queues_;
    std::list<Pending> events_;
    std::map<std::uint32_t, std::span<std::byte>> registrations_;
    std::uint32_t next_key_ = 1;
    bool removed_ = false, dead_ = false;
};

}  // namespace ulnet::sim
