#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <utility>

#include "shm/lane.hpp"
#include "shm/socket.hpp"

namespace ulnet::driver::shm {

/// Checks and maps the memory that peers offer. Connections to one queue of a peer share its
/// mappings, and so their page tables. It outlives all that it returns.
class PeerMaps {
public:
    Result<PeerLane> map(ReceivedGreeting& offer);

private:
    /// The inodes of a doorbell and a heap, which cannot be reused while they are mapped here.
    using Identity = std::pair<ino_t, ino_t>;

    Result<std::shared_ptr<const PeerQueue>> map_queue(ReceivedGreeting& offer);

    std::map<Identity, std::weak_ptr<const PeerQueue>> queues_;
};

}  // namespace ulnet::driver::shm
