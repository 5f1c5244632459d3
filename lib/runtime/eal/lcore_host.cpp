#include "runtime/eal/lcore_host.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <boost/container/static_vector.hpp>

#include "base/log.hpp"
#include "driver/shared_memory.hpp"
#include "runtime/eal/mempool.hpp"
#include "runtime/shard_core.hpp"

namespace ulnet::runtime {
namespace {

/// How long a shard spins after its last work.
constexpr Tick quiet_spell = std::chrono::milliseconds{1};
/// A yield this long went to a thread that does not yield back, and so will the next ones.
constexpr Tick slow_yield = std::chrono::microseconds{500};
constexpr Tick crowded_spell = std::chrono::milliseconds{100};
/// A shard whose yields find nobody to run spins this long before each further one.
constexpr Tick lone_spin = std::chrono::microseconds{20};
constexpr unsigned yields_between_counts = 64;
/// A claim that joins a CPU says so, but one that leaves does not.
constexpr Tick sharer_look_period = std::chrono::milliseconds{200};

FileDescriptor make_eventfd() { return FileDescriptor{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)}; }

/// How often the calling thread has lost its CPU while it could have run on.
long involuntary_switches() noexcept {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

void clear_eventfd(const FileDescriptor& fd) noexcept {
    eventfd_t count = 0;
    ::eventfd_read(fd.get(), &count);
}

}  // namespace

LcoreHost::LcoreHost(const Topology& topology, const Placement& placement, driver::Heap& heap)
    : cramped_{placement.cramped()},
      sleepers_(placement.shards.size()),
      topology_{topology},
      seats_{placement.shards},
      heap_{heap},
      epoll_{::epoll_create1(EPOLL_CLOEXEC)},
      management_wake_{make_eventfd()} {}

Result<std::unique_ptr<LcoreHost>> LcoreHost::create(const Topology& topology,
                                                     const Placement& placement,
                                                     driver::Heap& heap) {
    std::unique_ptr<LcoreHost> host{new LcoreHost{topology, placement, heap}};
    bool opened = host->epoll_ && host->management_wake_;
    for (Sleeper& sleeper : host->sleepers_) opened = opened && (sleeper.wake = make_eventfd());
    if (!opened) return driver::fail_with_errno("open the descriptors that threads sleep on");

    host->watch(host->management_wake_.get());
    for (const Seat& seat : placement.shards) {
        if (seat.claim) host->watch(seat.claim->fd());
    }
    host->look_for_sharers();
    return host;
}

std::uint64_t LcoreHost::new_incarnation() {
    static std::atomic<std::uint64_t> latest;
    const auto now = static_cast<std::uint64_t>(
        Tick{std::chrono::system_clock::now().time_since_epoch()}.count());
    std::uint64_t before = latest.load();
    while (!latest.compare_exchange_weak(before, std::max(now, before + 1))) {
    }
    return std::max(now, before + 1);
}

Result<std::unique_ptr<ObjectSource>> LcoreHost::make_pool(unsigned shard, const char* name,
                                                           std::size_t size, unsigned count) {
    return make_mempool(topology_, seats_[shard].numa_node, name, size, count);
}

unsigned LcoreHost::numa_distance(unsigned shard, int device_node) {
    return topology_.distance(seats_[shard].numa_node, device_node);
}

Result<std::unique_ptr<driver::Device>> LcoreHost::open_device(const InterfaceSettings& interface) {
    return driver::open_device(
        {.interface = interface, .shards = static_cast<unsigned>(seats_.size()), .heap = &heap_});
}

void LcoreHost::watch(int fd) {
    epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
    if (::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
        log::error("management cannot watch a device, and will be slow to answer it: %s",
                   std::strerror(errno));
    }
}

void LcoreHost::unwatch(int fd) { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void LcoreHost::wake_management() noexcept {
    management_awake_.store(true, std::memory_order_relaxed);
    ::eventfd_write(management_wake_.get(), 1);
}

void LcoreHost::wake_shard(unsigned shard) noexcept {
    const int interrupted = errno;
    ::eventfd_write(sleepers_[shard].wake.get(), 1);
    errno = interrupted;
}

bool LcoreHost::rest(ShardCore& shard, Tick limit) noexcept {
    Sleeper& sleeper = sleepers_[shard.index()];
    if (shard.quiet_for() >= quiet_spell && shard.idle() == Idle::sleep) {
        sleep(shard, sleeper, limit);
    } else if ((sleeper.shares_cpu.load(std::memory_order_relaxed) &&
                (!sleeper.sharers_asleep || shard.quiet_for() >= lone_spin)) ||
               (cramped_ && management_awake_.load(std::memory_order_relaxed))) {
        give_way(shard, sleeper, limit);
    }
    return true;
}

[[gnu::noinline]] void LcoreHost::give_way(ShardCore& shard, Sleeper& sleeper,
                                           Tick limit) noexcept {
    // A thread that yields waits out the other's whole time slice; one that is woken preempts it.
    if (shard.now() < sleeper.crowded_until && shard.idle() == Idle::sleep) {
        sleep(shard, sleeper, limit);
        return;
    }
    ::sched_yield();
    const Tick now = clock_.now();
    if (now - shard.now() > slow_yield) sleeper.crowded_until = now + crowded_spell;
    if (sleeper.sharers_asleep || ++sleeper.yields % yields_between_counts == 0) {
        const long before = std::exchange(sleeper.switches, involuntary_switches());
        sleeper.sharers_asleep = sleeper.switches == before;
    }
}

[[gnu::noinline]] void LcoreHost::sleep(ShardCore& shard, Sleeper& sleeper, Tick limit) noexcept {
    const Tick length = std::min(limit, shard.next_deadline() - clock_.now());
    if (length <= Tick::zero()) return;
    if (shard.arm()) {
        boost::container::static_vector<pollfd, max_interfaces + 1> fds;
        fds.push_back({.fd = sleeper.wake.get(), .events = POLLIN});
        for (const int fd : shard.wake_fds()) fds.push_back({.fd = fd, .events = POLLIN});
        const timespec timeout{.tv_sec = length.count() / NS_PER_S,
                               .tv_nsec = length.count() % NS_PER_S};
        ::ppoll(fds.data(), fds.size(), &timeout, nullptr);
        if (fds.front().revents != 0) clear_eventfd(sleeper.wake);
    }
    shard.disarm();
}

void LcoreHost::rest_management(Tick deadline) {
    const Tick now = clock_.now();
    const Tick length =
        std::clamp(std::min(deadline, next_look_), now, now + std::chrono::minutes{1}) - now;
    const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(length).count();

    if (milliseconds > 0) management_awake_.store(false, std::memory_order_relaxed);
    std::array<epoll_event, 64> events;
    const int count =
        ::epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(milliseconds));
    management_awake_.store(true, std::memory_order_relaxed);

    bool look = clock_.now() >= next_look_;
    for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
        const int fd = event.data.fd;
        if (fd == management_wake_.get()) clear_eventfd(management_wake_);
        for (const Seat& seat : seats_) look = look || (seat.claim && seat.claim->fd() == fd);
    }
    if (look) look_for_sharers();
}

void LcoreHost::look_for_sharers() {
    next_look_ = Tick::max();
    for (std::size_t shard = 0; shard < seats_.size(); ++shard) {
        const auto& claim = seats_[shard].claim;
        const bool shared = claim && claim->shared();
        sleepers_[shard].shares_cpu.store(shared, std::memory_order_relaxed);
        if (shared) next_look_ = clock_.now() + sharer_look_period;
    }
}

}  // namespace ulnet::runtime
