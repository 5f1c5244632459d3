#pragma once

/// \file
/// One end of a simulated connection. It fails the test on any breach of the driver's contract.

#include <list>
#include <vector>

#include "base/list.hpp"
#include "sim/world/fabric.hpp"

namespace ulnet::sim {

class SimQueue;
struct OnDevice;
struct OnQueue;
struct Staged;

/// Its handshake is in handshake.cpp, its lane in lane.cpp, and its packets in transit.cpp.
class Endpoint final : public driver::Lane,
                       public Hook<OnDevice>,
                       public Hook<OnQueue>,
                       public Hook<Staged> {
public:
    Endpoint(SimDevice& device, Port& remote, bool dialled);

    // For tests.

    /// Established, and neither broken nor closed.
    bool usable() const { return step_ == Step::established && !deaf(); }
    /// Dialled, and still waiting for the outcome.
    bool dialling() const { return dialled && step_ < Step::established && !stopped_; }
    /// Fails both ends, and loses what is between them.
    void sever();
    /// Gives management this event, whatever the state.
    void inject(driver::DeviceEvent::Kind kind, Errc error = Errc::ok,
                std::span<const std::byte> private_data = {});
    /// Whether the device or the peer may still touch any of these bytes through this lane.
    bool exposes(std::span<const std::byte> bytes) const;
    /// Visits each frame posted here that the peer's shard has not been shown.
    void for_each_unseen_frame(const std::function<void(std::span<const std::byte>)>& visit) const;

    Endpoint* peer() const { return peer_; }
    /// As given to `adopt`, until it has drained.
    void* owner() const { return owner_; }
    unsigned depth() const { return depth_; }
    std::span<const std::byte> handshake_data() const { return handshake_data_; }

    Fabric& fabric;
    Port &local, &remote;
    const bool dialled;
    const bool scripted;  ///< A test drives it, and may break the protocol on purpose.
    const bool lends;
    std::uint64_t frames_sent = 0;

    // The channel.
    void resolve();
    Result<driver::Lane*> create(unsigned shard, unsigned depth);
    void connect(std::span<const std::byte> private_data);
    void accept(std::span<const std::byte> private_data);
    void reject(std::span<const std::byte> private_data);
    void data_arrived();
    void disconnect();
    void destroy();
    /// Its node has died. Unless `quietly`, the peer is told.
    void die(bool quietly);
    void event_taken(driver::DeviceEvent::Kind kind);
    driver::Channel* channel = nullptr;

    // The lane.
    driver::Posted open_frame(std::byte*& frame) noexcept override;
    void send(std::uint32_t length) noexcept override;
    void release(std::uint32_t buffer) noexcept override;
    driver::Posted grant(const driver::Memory& memory, driver::Grant& grant) noexcept override;
    driver::Posted revoke(driver::Grant& grant) noexcept override;
    driver::Posted write(const driver::Memory& source, driver::Sink sink) noexcept override;
    driver::Posted lend(std::span<const std::byte> source, std::uint64_t& loan) noexcept override;
    const std::byte* borrow(std::uint64_t loan, std::uint32_t length) noexcept override;
    bool lender_alive() noexcept override;

    // For its queue.
    void adopt(SimQueue& queue, void* owner);
    void drain();
    void flush();
    void fail(Errc error);
    /// What a completion frees is free only once the shard has seen it.
    void completion_taken(const driver::Completion& completion, unsigned slots);

private:
    enum class Step : std::uint8_t { resolving, ready, handshaking, established, refused };

    struct Packet {
        enum class Kind : std::uint8_t { frame, write, receipt };
        Kind kind;
        Tick due{};
        Bytes bytes;                        ///< A frame's.
        std::span<const std::byte> source;  ///< A write's, read only when it arrives.
        driver::Sink sink;
        unsigned frames = 0, slots = 0;  ///< What a receipt is for.
        std::uint32_t buffer = 0;
        bool seen = false, released = false;
    };
    struct Window {
        enum class State : std::uint8_t { pending, open, revoking };
        const driver::Grant* grant;
        std::span<std::byte> bytes;
        std::uint32_t key;
        State state;
        Tick ready_at{};
    };
    /// Memory that is read until a frame completes.
    struct Source {
        std::span<const std::byte> bytes;
        std::uint64_t frame;
        std::uint64_t loan;  ///< 0 for a write.
    };

    bool deaf() const { return stopped_ || failed_; }
    /// Fails the test unless `holds`.
    bool require(bool holds, const char* otherwise) const;
    bool on_management() const;
    bool on_shard() const;
    bool may_post() const;

    void signal(std::function<void()> arrive, Tick delay = {}, unsigned tries = 0);
    void request_arrives();
    void say_farewell();
    void stop();

    bool full() const;
    void stage(Packet packet);
    void stage();
    void end_sources(std::uint64_t last_frame);
    void void_memory();

    bool blocked() const;
    Tick travel_time();
    void transmit(std::list<Packet>& packets);
    void deliver();
    void await_receipt();
    void take_frame(std::list<Packet>& from);
    void take_write(const Packet& packet);
    void take_receipt(const Packet& packet);
    void send_receipt();

    SimDevice* device_;
    SimQueue* queue_ = nullptr;
    Way& way_;
    Endpoint* peer_ = nullptr;
    void* owner_ = nullptr;
    unsigned depth_ = 0;

    Step step_;
    bool adopted_ = false, may_send_ = false, failed_ = false, stopped_ = false;
    bool draining_ = false, drained_ = false, dead_ = false;
    Bytes handshake_data_;

    std::unique_ptr<std::byte[]> open_frame_;
    std::list<Packet> staged_, wire_, inbox_;
    std::vector<Window> windows_;
    std::vector<Source> sources_;
    unsigned slots_used_ = 0, frames_held_ = 0;
    unsigned receives_posted_ = 0, receives_staged_ = 0, revocations_staged_ = 0;
    unsigned frames_to_confirm_ = 0, slots_to_confirm_ = 0;
    std::uint64_t frames_completed_ = 0;
    std::uint32_t next_name_ = 1;
    Alarm arrival_, retries_exhausted_;
};

}  // namespace ulnet::sim
