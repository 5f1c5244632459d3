#include "shm/peer_maps.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <limits>

namespace ulnet::driver::shm {
namespace {

struct stat status_of(const FileDescriptor& file) {
    struct stat status {};
    ::fstat(file.get(), &status);
    return status;
}

/// A shard writes to it, which must neither block nor raise SIGPIPE. An eventfd has no file type.
bool is_safe_to_signal(const FileDescriptor& file) {
    return (status_of(file).st_mode & S_IFMT) == 0 &&
           (::fcntl(file.get(), F_GETFL) & O_NONBLOCK) != 0;
}

}  // namespace

Result<PeerLane> PeerMaps::map(ReceivedGreeting& offer) {
    const Greeting& greeting = offer.greeting;
    if (greeting.slot >= DoorbellPage::slots) {
        return fail(Errc::malformed, "its doorbell slot is out of range");
    }
    auto file = Mapping::of(offer.files[Greeting::lane_file].get(), PROT_READ, min_lane_file,
                            max_lane_file);
    if (!file) return fail(file.error());
    auto queue = map_queue(offer);
    if (!queue) return fail(queue.error());
    return PeerLane{std::move(*file), std::move(*queue), greeting.slot, greeting.first_mark};
}

Result<std::shared_ptr<const PeerQueue>> PeerMaps::map_queue(ReceivedGreeting& offer) {
    const auto& doorbell_file = offer.files[Greeting::doorbell_file];
    const auto& heap_file = offer.files[Greeting::heap_file];
    const Identity identity{status_of(doorbell_file).st_ino, status_of(heap_file).st_ino};
    if (const auto known = queues_.find(identity); known != queues_.end()) {
        return known->second.lock();
    }

    auto& wake = offer.files[Greeting::wake_file];
    if (!is_safe_to_signal(wake)) {
        return fail(Errc::malformed, "its wake-up descriptor is not a non-blocking eventfd");
    }
    auto doorbell = Mapping::of(doorbell_file.get(), PROT_READ | PROT_WRITE, sizeof(DoorbellPage),
                                sizeof(DoorbellPage));
    if (!doorbell) return fail(doorbell.error());
    auto heap = Mapping::of(heap_file.get(), PROT_READ, 1, std::numeric_limits<std::size_t>::max());
    if (!heap) return fail(heap.error());

    std::shared_ptr<const PeerQueue> queue{
        new PeerQueue{std::move(*doorbell), std::move(wake), std::move(*heap)},
        [this, identity](const PeerQueue* unused) {
            queues_.erase(identity);
            delete unused;
        }};
    queues_.emplace(identity, queue);
    return queue;
}

}  // namespace ulnet::driver::shm
