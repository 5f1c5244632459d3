// A real shm lane and queue, whose peer writes whatever it likes into all the memory that it can.

#include <sys/eventfd.h>
#include <sys/mman.h>

#include <cstring>
#include <deque>
#include <list>

#include "driver/shared_heap.hpp"
#include "fuzz/target.hpp"
#include "shm/queue.hpp"

namespace ulnet::fuzz {
namespace {

using namespace driver;
using namespace driver::shm;

constexpr std::size_t peer_heap_size = 16384, peer_file_size = 16384;
constexpr std::uint32_t lengths[] = {1, 24, 56, 57, 1000, frame_size};

Mapping map(const FileDescriptor& file, int protection) {
    return Mapping::of(file.get(), protection, 1, max_lane_file).value();
}

SharedFile make_file(std::size_t bytes) {
    return SharedFile::create("fuzz", bytes, SharedFile::Peers::write).value();
}

bool lies_in(const std::byte* data, std::size_t length, std::span<const std::byte> whole) {
    return data >= whole.data() && length <= whole.size() &&
           data <= whole.data() + whole.size() - length;
}

/// What takes too long to make for each input.
struct Lasting {
    std::unique_ptr<SharedHeap> heap = SharedHeap::create(std::size_t{16} << 20).value();
    FileDescriptor help{eventfd(0, EFD_NONBLOCK)};
    std::unique_ptr<ShmQueue> queue = ShmQueue::create(*heap, help.get()).value();
    Mapping doorbell = Mapping::of(queue->doorbell_fd(), PROT_READ | PROT_WRITE, 1, 4096).value();
    SharedFile peer_file = make_file(peer_file_size);
    std::shared_ptr<const PeerQueue> peer_queue{
        new PeerQueue{make_file(sizeof(DoorbellPage)).mapping,
                      FileDescriptor{eventfd(0, EFD_NONBLOCK)}, make_file(peer_heap_size).mapping}};
};

class LaneRun {
public:
    LaneRun(Lasting& lasting, std::span<const std::byte> bytes)
        : input_{bytes},
          lasting_{lasting},
          queue_{*lasting.queue},
          lane_{ShmLane::create(queue_, 1 + input_.below(8)).value()},
          file_{lasting.peer_file.mapping.bytes()},
          control_{*reinterpret_cast<LaneControl*>(file_.data())},
          first_mark_{input_.one_in(2) ? ~0U - 8 : 0},
          ring_{file_.subspan(sizeof(LaneControl)), first_mark_} {
        std::memset(file_.data(), 0, file_.size());
        Mapping view = map(lasting.peer_file.fd, PROT_READ);
        view_ = view.bytes();
        queue_.adopt(*lane_, this);
        lane_->attach({std::move(view), lasting.peer_queue, 1, first_mark_});
    }

    void play() {
        while (!input_.empty()) (this->*input_.pick(steps))();
        lane_->give_up();
        queue_.drain(*lane_);
        for (std::size_t polls = 0; !drained_; ++polls) {
            require(polls < peer_file_size, "a lane drains without its peer's help");
            poll();
        }
    }

private:
    struct Window {
        Bytes bytes;
        Grant grant;
        Sink sink;
        bool open;
    };

    // The peer.

    void publish(EntryKind kind, std::span<const std::byte> payload, std::uint32_t length) {
        std::byte* room = ring_.open(length);
        if (room == nullptr) return;
        std::copy(payload.begin(), payload.end(), room);
        ring_.publish(kind, length, input_.one_in(16) ? input_.take<std::uint16_t>() : completed_);
        Doorbell{lasting_.doorbell, queue_.wake_fd()}.ring(lane_->slot());
    }

    void peer_sends() { publish(EntryKind::frame, {}, input_.pick(lengths)); }

    void peer_writes() {
        if (windows_.empty()) return;
        const Window& window = *std::next(windows_.begin(), input_.below(windows_.size()));
        WriteRequest request{0, window.sink.address, window.sink.key,
                             static_cast<std::uint32_t>(window.bytes.size())};
        if (input_.one_in(4)) request.loan += input_.take<std::int64_t>();
        if (input_.one_in(4)) request.address += input_.take<std::int16_t>();
        if (input_.one_in(8)) request.key += input_.take<std::uint16_t>();
        if (input_.one_in(4)) request.length += input_.take<std::int32_t>();
        publish(EntryKind::write, std::as_bytes(std::span{&request, 1}), sizeof request);
    }

    /// It may also take back ring space that is still in use.
    void peer_reclaims() { ring_.complete(ring_.entered() - input_.below(4)); }

    void peer_releases() {
        control_.released = input_.one_in(16) ? input_.take<std::uint64_t>() : entries_;
    }

    void peer_scribbles() {
        const std::span whole = input_.one_in(4) ? lasting_.doorbell.bytes() : file_;
        const std::size_t at =
            input_.below(whole.size() / cache_line) * cache_line + input_.below(8);
        const auto noise = input_.bytes(1 + input_.below(8));
        std::copy(noise.begin(), noise.end(), whole.data() + at);
    }

    // This side, which keeps to the driver's contract.

    void poll() {
        std::vector<Completion> completions(1 + input_.below(4));
        completions.resize(queue_.poll(completions));
        for (const Completion& completion : completions) take(completion);
        for (const Window& window : windows_) {
            require(window.open || window.bytes[0] == std::byte{1},
                    "a revoked sink is not written");
        }
    }

    void take(const Completion& completion) {
        if (completion.kind == Completion::Kind::woken) return;
        require(completion.owner == this && !drained_, "a completion is of a live lane");
        if (completion.kind == Completion::Kind::received) {
            require(completion.length != 0 && completion.length <= frame_size &&
                        lies_in(completion.data, completion.length, view_),
                    "a frame lies in its ring");
            require(std::find(held_.begin(), held_.end(), completion.buffer) == held_.end(),
                    "a buffer is not given out twice");
            held_.push_back(completion.buffer);
        } else if (completion.kind == Completion::Kind::sent) {
            require((completed_ += completion.length) <= frames_, "only what was sent completes");
        } else if (completion.kind == Completion::Kind::failed) {
            require(!std::exchange(failed_, true), "a lane fails once");
        } else {
            drained_ = true;
        }
    }

    void release() {
        if (held_.empty()) return;
        const auto which = held_.begin() + input_.below(held_.size());
        lane_->release(*which);
        held_.erase(which);
    }

    void send() {
        std::byte* frame = nullptr;
        if (lane_->open_frame(frame) != Posted::ok) return;
        const std::uint32_t length = input_.pick(lengths);
        std::memset(frame, 0xff, length);
        lane_->send(length);
        ++frames_;
        ++entries_;
    }

    void write() {
        static std::byte source[frame_size];
        const Posted posted = lane_->write({source, input_.pick(lengths), {}}, {});
        if (posted == Posted::ok) ++entries_;
        if (posted == Posted::starved) queue_.help();
    }

    void borrow() {
        const auto loan = input_.take<std::uint64_t>();
        const auto length = input_.take<std::uint32_t>();
        const std::byte* lent = lane_->borrow(loan, length);
        require(lent == nullptr || lies_in(lent, length, lasting_.peer_queue->heap.bytes()),
                "a loan lies in the peer's heap");
    }

    void grant_or_revoke() {
        if (const unsigned index = input_.below(8); index < windows_.size()) {
            Window& window = *std::next(windows_.begin(), index);
            require(lane_->revoke(window.grant) == Posted::ok, "shm revokes at once");
            window.open = false;
            window.bytes[0] = std::byte{1};
            return;
        }
        Window& window = windows_.emplace_back(Window{.bytes = Bytes(input_.pick(lengths))});
        const Memory memory{
            window.bytes.data(), static_cast<std::uint32_t>(window.bytes.size()), {}};
        require(lane_->grant(memory, window.grant) == Posted::ok, "no grant has leaked");
        window.sink = window.grant.sink;
        window.open = true;
    }

    static constexpr void (LaneRun::*steps[])() = {
        &LaneRun::poll,  &LaneRun::peer_sends,    &LaneRun::release, &LaneRun::peer_reclaims,
        &LaneRun::send,  &LaneRun::peer_releases, &LaneRun::poll,    &LaneRun::grant_or_revoke,
        &LaneRun::write, &LaneRun::peer_writes,   &LaneRun::borrow,  &LaneRun::peer_scribbles};

    Input input_;
    Lasting& lasting_;
    ShmQueue& queue_;
    std::unique_ptr<ShmLane> lane_;
    std::span<std::byte> file_, view_;
    LaneControl& control_;
    std::uint32_t first_mark_;
    RingWriter ring_;
    std::list<Window> windows_;
    std::deque<std::uint32_t> held_;
    std::uint64_t frames_ = 0, entries_ = 0, completed_ = 0;
    bool failed_ = false, drained_ = false;
};

void run_lane(std::span<const std::byte> input) {
    static Lasting lasting;
    LaneRun{lasting, input}.play();
}

}  // namespace

const Target shm_target{"shm", run_lane, random_scripts, 5'000};

}  // namespace ulnet::fuzz
