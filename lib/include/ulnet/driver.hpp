#pragma once

/// \file
/// What a driver implements: reliable, ordered connections. It knows nothing of LNet.
///
///     management's thread        a shard's thread
///     Device   one listener      Queue  all of one shard's lanes on the device
///     Channel  one connection    Lane   the same connection's datapath
///
/// Nothing here reads a clock, and no call on a shard's thread blocks, locks or allocates.

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <ulnet/memory.hpp>
#include <ulnet/settings.hpp>
#include <ulnet/status.hpp>

namespace ulnet::driver {

inline constexpr std::size_t frame_size = 4096;
/// The private data that a connect, an accept and a reject can carry.
inline constexpr std::size_t connect_room = 56, accept_room = 196, reject_room = 148;

/// A device's own name for registered memory.
struct MemoryKey {
    void* object = nullptr;
    std::uint32_t local = 0;
};

/// Bytes within one registration.
struct Memory {
    std::byte* data;
    std::uint32_t length;
    MemoryKey key;
};

/// Where a peer may write.
struct Sink {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
};

/// The right to write into one buffer. It starts out empty, and stays at one address while used.
struct Grant {
    Sink sink;
    std::uint32_t slot = 0;  ///< The driver's own. Not 0 from when `grant` takes it up to `revoke`.
};

/// The answer to a request on a lane. A refusal has no effect, and leaves the work with the caller.
enum class Posted : std::uint8_t {
    ok,
    lane_full,  ///< This lane's own `sent` completion will make room.
    starved,    ///< The queue lacks something that its lanes share. Any completion may free it.
    pending,    ///< For `grant` and `revoke` only.
};

/// One connection's datapath. Work takes effect at the peer in the order posted, and may wait
/// for `Queue::flush`. If the lane has failed, work is accepted and never completes.
class Lane {
public:
    /// Gives `frame_size` bytes, 8-byte aligned, to build the next frame in. Until `send`, the
    /// only other calls on this lane are `lend`, `borrow`, `lender_alive`, `release` and
    /// `expect_frame`. Other lanes may each have a frame open too.
    [[nodiscard]] virtual Posted open_frame(std::byte*& frame) noexcept = 0;
    /// Sends the first `length` bytes of the open frame. With 0 it sends and completes nothing.
    virtual void send(std::uint32_t length) noexcept = 0;
    /// A hint that a short frame is likely to be sent within some 50 ns.
    virtual void expect_frame() noexcept {}
    /// Gives back the buffer of a `received` completion, in any order. It is ready for the peer
    /// before anything posted afterwards can arrive there.
    virtual void release(std::uint32_t buffer) noexcept = 0;

    /// Lets the peer write into `memory` and nowhere else. The sink works for a peer that learns
    /// of it from a later frame. After `pending`, repeat the call once a completion has come.
    [[nodiscard]] virtual Posted grant(const Memory& memory, Grant& grant) noexcept = 0;
    /// Ends a grant, made or pending. After `ok` the peer can no longer write. After `pending`
    /// that holds from this call's `revoked` completion; those come in the order of the calls.
    [[nodiscard]] virtual Posted revoke(Grant& grant) noexcept = 0;
    /// Writes `source`, not empty, into a peer's sink. It is in use until the next frame sent on
    /// this lane completes. A write that the peer has not granted fails the connection.
    [[nodiscard]] virtual Posted write(const Memory& source, Sink sink) noexcept = 0;

    // Only where `Traits::lends`: the receiver copies a payload straight from the sender's memory.

    /// Lends `source` until the open frame completes, under a name for that frame to carry.
    [[nodiscard]] virtual Posted lend(std::span<const std::byte> /*source*/,
                                      std::uint64_t& /*loan*/) noexcept {
        return Posted::starved;
    }
    /// The bytes of a loan in a frame not yet released, or null if it names nothing.
    virtual const std::byte* borrow(std::uint64_t /*loan*/, std::uint32_t /*length*/) noexcept {
        return nullptr;
    }
    /// Ask after copying. If false, the lender has given up and the bytes may have changed.
    virtual bool lender_alive() noexcept { return false; }

protected:
    ~Lane() = default;
};

struct Completion {
    enum class Kind : std::uint8_t {
        received,  ///< A frame of `length` bytes. The peer may still change them: copy, then check.
        sent,      ///< The next `length` frames have reached the peer. With 0, only room was made.
        revoked,   ///< The next `length` pending revocations have taken effect.
        failed,    ///< The lane is broken, because of `error`. At most once.
        drained,   ///< The lane's last completion: see `Queue::drain`.
        woken,     ///< Of no lane. Something that was `starved` or `pending` may now succeed.
    };
    void* owner;            ///< As given to `Queue::adopt`.
    const std::byte* data;  ///< `received`: 8-byte aligned, valid until `Lane::release`.
    std::uint32_t length;
    std::uint32_t buffer;  ///< `received`: for `Lane::release`.
    Kind kind;
    Errc error;
};

class Queue {
public:
    /// From now on the lane's completions are reported, with `owner`.
    virtual void adopt(Lane& lane, void* owner) noexcept = 0;
    /// Follows `Channel::disconnect`; nothing more is posted or released. Without the peer's
    /// help, `drained` soon says that all grants, loans and buffers of the lane are void, and
    /// that the device touches no memory for it. Frames that had arrived may still be reported,
    /// and those not released stay readable until the Channel is destroyed.
    virtual void drain(Lane& lane) noexcept = 0;

    /// Rings the doorbell of every lane that has work staged.
    virtual void flush() noexcept = 0;
    /// Its cost must not grow with the number of idle lanes.
    [[nodiscard]] virtual std::size_t poll(std::span<Completion> out) noexcept = 0;

    /// Prepares for sleep. If true, `wake_fd` becomes readable when `poll` would report anything.
    /// If false, there may be work: poll, and try again later. Either way `disarm` follows.
    [[nodiscard]] virtual bool arm() noexcept = 0;
    virtual void disarm() noexcept = 0;
    virtual int wake_fd() const noexcept = 0;

protected:
    ~Queue() = default;
};

/// One connection, as management sees it. A failed step reports an event, unless it has a result.
///
///     dialling:   resolve, `resolved`, create, (adopt), connect, `established` or `rejected`
///     answering:  `request`, then reject, or: create, (adopt), accept, `established`
///     closing:    disconnect, (drain, `drained`), destroy
///
/// It may be destroyed at any step if no shard has adopted its lane. No event follows that.
class Channel {
public:
    virtual ~Channel() = default;

    /// Makes the lane on `shard`'s queue, with `2 * depth + 2` receive buffers ready. Fails with
    /// `too_large` if a lower depth may succeed, and can then be called again.
    virtual Result<Lane*> create(unsigned shard, unsigned depth) = 0;
    virtual void connect(std::span<const std::byte> private_data) = 0;
    virtual void accept(std::span<const std::byte> private_data) = 0;
    virtual void reject(std::span<const std::byte> private_data) = 0;
    /// A frame has arrived before `established`, whose own packet may have been lost.
    virtual void data_arrived() {}
    /// Stops the lane and tells the peer, at any step. The shard has stopped posting.
    virtual void disconnect() = 0;

    void* owner = nullptr;  ///< Management's own.
};

struct DeviceEvent {
    enum class Kind : std::uint8_t {
        request,      ///< A peer dials: `incoming`, `private_data`, `privileged_source`.
        resolved,     ///< The way to the peer is known.
        established,  ///< For the dialler, with the accept's `private_data`.
        rejected,     ///< The peer called `reject`, with `private_data`.
        stale,        ///< The peer's transport remembers an older connection: worth a retry.
        failed,       ///< Because of `error`: `no_listener`, `unreachable`, `disconnected`...
        // Of no channel.
        link_down,  ///< The port is down or the address has gone.
        link_up,
        /// The device is gone or beyond repair, or its address has moved. Management closes every
        /// channel, destroys the Device, and tries from time to time to open it again.
        removed,
    };
    Kind kind;
    Channel* channel = nullptr;
    std::unique_ptr<Channel> incoming;
    std::array<std::byte, accept_room> private_data{};  ///< Zero-filled.
    bool privileged_source = false;
    Errc error = Errc::ok;
};

struct Traits {
    bool lends = false;
    /// The least payload worth lending, if it lies in the heap.
    std::uint32_t lend_from = 0;
    /// The longest pause between dials of a peer that has gone. Short where dialling is cheap.
    std::chrono::milliseconds max_redial_pause{1000};
    int numa_node = -1;
    /// How many sinks the lanes of one queue can have granted at a time.
    std::uint32_t max_grants = std::numeric_limits<std::uint32_t>::max();
};

/// One address that this node listens on. Destroyed after its channels and registrations.
class Device {
public:
    virtual ~Device() = default;

    virtual Traits traits() const = 0;
    virtual std::uint32_t address() const = 0;
    /// Fills in everything but `id`, `nid` and `up`.
    virtual void describe(InterfaceStatus& status) const = 0;
    /// Applies to channels made from now on.
    virtual void set_tunables(const Tunables& /*tunables*/) {}
    virtual Queue& queue(unsigned shard) = 0;

    /// For local use by `write` and `grant`. It gives no peer any access.
    virtual Result<MemoryKey> register_memory(std::span<std::byte> bytes) = 0;
    virtual void deregister_memory(MemoryKey key) = 0;

    virtual Result<std::unique_ptr<Channel>> resolve(std::uint32_t address) = 0;

    /// Readable while `next_event` has something to do.
    virtual int event_fd() const = 0;
    /// Does the device's housekeeping, and returns false once there is no event. Never waits.
    virtual bool next_event(DeviceEvent& event) = 0;
};

/// The node's buffer heap: one sparse memfd that can be neither resized nor mapped for writing
/// again, so that it is safe to show to a local peer. It outlives every Device.
class Heap {
public:
    virtual std::span<std::byte> bytes() const noexcept = 0;
    virtual int fd() const noexcept = 0;
    /// For a driver's own use, on management's thread. The pages are there once this returns.
    virtual Result<Buffer> reserve(std::size_t bytes) = 0;

protected:
    ~Heap() = default;
};

struct DeviceRequest {
    InterfaceSettings interface;
    unsigned shards = 1;
    Heap* heap = nullptr;
};

class ULNET_API Driver {
public:
    virtual ~Driver() = default;

    virtual std::string_view name() const = 0;
    /// How well it suits an interface that names no driver: 0 for not at all. Drivers are tried
    /// best first, and the next one after `unsupported`.
    virtual int preference(const InterfaceSettings& interface) const = 0;
    /// The NUMA node of the device that `open` would use, or -1. Called before EAL starts.
    virtual int numa_node(const InterfaceSettings& /*interface*/) const { return -1; }
    /// Takes the address and listens on it.
    virtual Result<std::unique_ptr<Device>> open(const DeviceRequest& request) = 0;
};

/// Makes a driver known to nodes started afterwards.
ULNET_API Result<> register_driver(std::unique_ptr<Driver> driver);
/// Opens the interface with the driver that it names, or else the best one that can.
ULNET_API Result<std::unique_ptr<Device>> open_device(const DeviceRequest& request);
/// `Driver::numa_node` of the driver that `open_device` would try first.
ULNET_API int numa_node_of(const InterfaceSettings& interface);

}  // namespace ulnet::driver
