// A whole driver, written as one outside ulnet's tree would be, with the conformance suite's
// main(). It connects the nodes of one process:
//
//     g++ -std=c++20 loop_driver.cpp $(pkg-config --cflags --libs ulnet-conformance)
//     ./a.out 1@shm,driver=loop 2@shm,driver=loop
//
// One mutex and the heap stand in for hardware. A real driver neither locks nor allocates on a
// shard's thread.

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <system_error>

#include <ulnet/conformance.hpp>
#include <ulnet/driver.hpp>

namespace {

using namespace ulnet;
using namespace ulnet::driver;

std::recursive_mutex fabric;
using Lock = std::lock_guard<std::recursive_mutex>;

/// A descriptor that is readable from `ring` until `clear`.
class Bell {
public:
    Bell() {
        if (fd < 0) throw std::system_error{errno, std::generic_category(), "eventfd"};
    }
    Bell(const Bell&) = delete;
    ~Bell() { close(fd); }

    void ring() const { eventfd_write(fd, 1); }
    void clear() const {
        eventfd_t rings = 0;
        eventfd_read(fd, &rings);
    }

    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
};

class End;

class LoopQueue final : public Queue {
public:
    void adopt(Lane& lane, void* owner) noexcept override;
    void drain(Lane& lane) noexcept override;
    void flush() noexcept override {}  // Work takes effect as it is posted.
    std::size_t poll(std::span<Completion> out) noexcept override;

    bool arm() noexcept override {
        const Lock lock{fabric};
        return armed_ = ready_.empty();
    }
    void disarm() noexcept override {
        const Lock lock{fabric};
        armed_ = false;
        bell_.clear();
    }
    int wake_fd() const noexcept override { return bell_.fd; }

    void complete(End& end, const Completion& completion) {
        ready_.emplace_back(&end, completion);
        if (armed_) bell_.ring();
    }

private:
    std::deque<std::pair<End*, Completion>> ready_;
    Bell bell_;
    bool armed_ = false;
};

class LoopDevice final : public Device {
public:
    static inline std::map<Nid, LoopDevice*> listening;

    LoopDevice(Nid own, unsigned shards) : nid{own}, queues(shards) { listening[nid] = this; }
    ~LoopDevice() override {
        const Lock lock{fabric};
        listening.erase(nid);
        // A request that nobody took holds a channel, which looks at `events` as it goes.
        std::exchange(events, {});
    }

    Traits traits() const override { return {}; }
    std::uint32_t address() const override { return nid.address(); }
    void describe(InterfaceStatus& status) const override { status.driver = "loop"; }
    Queue& queue(unsigned shard) override { return queues[shard]; }
    Result<MemoryKey> register_memory(std::span<std::byte> /*bytes*/) override { return {}; }
    void deregister_memory(MemoryKey /*key*/) override {}
    Result<std::unique_ptr<Channel>> resolve(std::uint32_t address) override;

    int event_fd() const override { return bell_.fd; }
    bool next_event(DeviceEvent& event) override {
        const Lock lock{fabric};
        if (events.empty()) return bell_.clear(), false;
        DeviceEvent first = std::move(events.front());
        events.pop_front();
        event = std::move(first);
        return true;
    }

    void report(DeviceEvent event, std::span<const std::byte> private_data = {}) {
        std::copy(private_data.begin(), private_data.end(), event.private_data.begin());
        bell_.ring();
        events.push_back(std::move(event));
    }

    const Nid nid;
    std::vector<LoopQueue> queues;
    std::deque<DeviceEvent> events;

private:
    Bell bell_;
};

/// One end of a connection: a Channel to management, and a Lane to its shard.
class End final : public Channel, public Lane {
public:
    End(LoopDevice& device, Nid remote) : device_{device}, remote_{remote} {}
    ~End() override {
        const Lock lock{fabric};
        hang_up();
        std::erase_if(device_.events, [this](const auto& event) { return event.channel == this; });
    }

    Result<Lane*> create(unsigned shard, unsigned depth) override {
        const Lock lock{fabric};
        queue_ = &device_.queues[shard];
        buffers_.resize(2 * depth + 2);
        for (std::uint32_t index = 0; index < buffers_.size(); ++index) vacant_.push_back(index);
        return this;
    }

    void connect(std::span<const std::byte> private_data) override {
        const Lock lock{fabric};
        const auto listener = LoopDevice::listening.find(remote_);
        if (listener == LoopDevice::listening.end()) return report_failure(Errc::no_listener);
        auto callee = std::make_unique<End>(*listener->second, device_.nid);
        peer_ = callee.get();
        callee->peer_ = this;
        listener->second->report({DeviceEvent::Kind::request, nullptr, std::move(callee)},
                                 private_data);
    }

    void accept(std::span<const std::byte> private_data) override {
        const Lock lock{fabric};
        if (peer_ == nullptr) return;  // `failed` is on its way.
        peer_->device_.report({DeviceEvent::Kind::established, peer_}, private_data);
        device_.report({DeviceEvent::Kind::established, this});
    }

    void reject(std::span<const std::byte> private_data) override {
        const Lock lock{fabric};
        if (peer_ == nullptr) return;
        peer_->device_.report({DeviceEvent::Kind::rejected, peer_}, private_data);
        std::exchange(peer_, nullptr)->peer_ = nullptr;
    }

    void disconnect() override {
        const Lock lock{fabric};
        hang_up();
    }

    Posted open_frame(std::byte*& frame) noexcept override {
        frame = outgoing_.bytes;
        return uncompleted < buffers_.size() ? Posted::ok : Posted::lane_full;
    }

    void send(std::uint32_t length) noexcept override {
        const Lock lock{fabric};
        if (length == 0 || peer_ == nullptr) return;
        // Credits see to it that there is a buffer.
        if (peer_->vacant_.empty()) return fail_lane();
        const std::uint32_t index = peer_->vacant_.back();
        peer_->vacant_.pop_back();
        std::byte* data = peer_->buffers_[index].bytes;
        std::memcpy(data, outgoing_.bytes, length);
        peer_->complete({.data = data, .length = length, .buffer = index, .kind = Kind::received});
        complete({.length = 1, .kind = Kind::sent});
        ++uncompleted;
    }

    void release(std::uint32_t buffer) noexcept override {
        const Lock lock{fabric};
        vacant_.push_back(buffer);
    }

    Posted grant(const Memory& memory, Grant& grant) noexcept override {
        const Lock lock{fabric};
        grant = {.sink = {.address = 0, .key = ++last_key_}, .slot = 1};
        grants_[grant.sink.key] = {memory.data, memory.length};
        return Posted::ok;
    }

    Posted revoke(Grant& grant) noexcept override {
        const Lock lock{fabric};
        grants_.erase(std::exchange(grant, {}).sink.key);
        return Posted::ok;
    }

    Posted write(const Memory& source, Sink sink) noexcept override {
        const Lock lock{fabric};
        if (peer_ == nullptr) return Posted::ok;
        const auto granted = peer_->grants_.find(sink.key);
        if (granted == peer_->grants_.end() || sink.address > granted->second.size() ||
            source.length > granted->second.size() - sink.address) {
            fail_lane();
        } else {
            std::memcpy(granted->second.data() + sink.address, source.data, source.length);
        }
        return Posted::ok;
    }

    void complete(const Completion& completion) { queue_->complete(*this, completion); }

    // The shard's own.
    void* lane_owner = nullptr;
    std::size_t uncompleted = 0;

private:
    using Kind = Completion::Kind;
    struct alignas(8) Frame {
        std::byte bytes[frame_size];
    };

    void report_failure(Errc error) {
        device_.report({.kind = DeviceEvent::Kind::failed, .channel = this, .error = error});
    }

    void hang_up() {
        if (peer_ == nullptr) return;
        peer_->report_failure(Errc::disconnected);
        std::exchange(peer_, nullptr)->peer_ = nullptr;
    }

    void fail_lane() {
        complete({.kind = Kind::failed, .error = Errc::remote_error});
        hang_up();
    }

    LoopDevice& device_;
    const Nid remote_;
    End* peer_ = nullptr;  ///< Null once the connection has ended, so nothing more crosses it.
    LoopQueue* queue_ = nullptr;
    Frame outgoing_{};
    std::vector<Frame> buffers_;
    std::vector<std::uint32_t> vacant_;
    std::map<std::uint32_t, std::span<std::byte>> grants_;
    std::uint32_t last_key_ = 0;
};

void LoopQueue::adopt(Lane& lane, void* owner) noexcept {
    static_cast<End&>(lane).lane_owner = owner;
}

void LoopQueue::drain(Lane& lane) noexcept {
    const Lock lock{fabric};
    complete(static_cast<End&>(lane), {.kind = Completion::Kind::drained});
}

std::size_t LoopQueue::poll(std::span<Completion> out) noexcept {
    const Lock lock{fabric};
    std::size_t count = 0;
    for (; count < out.size() && !ready_.empty(); ready_.pop_front()) {
        auto& [end, completion] = ready_.front();
        if (completion.kind == Completion::Kind::sent) --end->uncompleted;
        completion.owner = end->lane_owner;
        out[count++] = completion;
    }
    return count;
}

Result<std::unique_ptr<Channel>> LoopDevice::resolve(std::uint32_t address) {
    const Lock lock{fabric};
    auto end = std::make_unique<End>(*this, Nid::of(nid.net(), address));
    report({DeviceEvent::Kind::resolved, end.get()});
    return end;
}

class LoopDriver final : public Driver {
public:
    std::string_view name() const override { return "loop"; }
    /// It serves only interfaces that say `driver=loop`.
    int preference(const InterfaceSettings& /*interface*/) const override { return 0; }

    Result<std::unique_ptr<Device>> open(const DeviceRequest& request) override {
        const Lock lock{fabric};
        if (!request.interface.address) return fail(Errc::invalid_argument, "loop needs a NID");
        const Nid nid = Nid::of(request.interface.net, *request.interface.address);
        if (LoopDevice::listening.contains(nid)) {
            return fail(Errc::address_in_use, to_string(nid) + " is taken; choose another NID");
        }
        try {
            return std::make_unique<LoopDevice>(nid, request.shards);
        } catch (const std::system_error& error) {
            return fail(Errc::system_error, error.what());
        }
    }
};

}  // namespace

int main(int argc, char** argv) {
    if (!register_driver(std::make_unique<LoopDriver>())) return 1;
    return conformance::run(argc, argv);
}
