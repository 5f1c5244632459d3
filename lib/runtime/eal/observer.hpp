#pragma once

#include <mutex>

#include "runtime/eal/engine.hpp"

namespace ulnet::runtime {

/// Puts a node's Status together. A shard's counters never go back, so clearing them means keeping
/// a picture to subtract from later ones. Thread-safe.
class Observer {
public:
    explicit Observer(Engine& engine)
        : engine_{engine}, baseline_{.time = engine.host().read_clock()} {}

    Status status();
    void clear();

private:
    struct Picture {
        Status status;
        Tick time{}, management_busy{};
    };

    Picture take_picture();

    Engine& engine_;
    std::mutex mutex_;
    Picture baseline_;
};

}  // namespace ulnet::runtime
