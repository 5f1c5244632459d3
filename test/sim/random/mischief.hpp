#pragma once

/// \file
/// Random faults. Each ends by itself.

#include "sim/random/traffic.hpp"

namespace ulnet::sim {

class Mischief {
public:
    Mischief(World& world, Traffic& traffic) : world_{world}, traffic_{traffic} {}

    /// Holds something up for a moment, between two running nodes. No message may fail for it.
    void delay(SimNode& node, SimNode& other);
    /// Breaks something.
    void damage(SimNode& node, SimNode& other);
    /// When the last fault so far will have ended.
    Tick over_at() const { return over_at_; }

private:
    Nid any_nid_of(const SimNode& node) {
        return node.nid(world_.random.below(node.nids().size()));
    }
    void hold_up(SimNode& node, SimNode& other, Tick duration);
    void damage_fabric(SimNode& node, SimNode& other, Tick duration);
    void damage_connection(SimNode& node, SimNode& other);
    void damage_host(SimNode& node, Tick duration);
    void inject_fault(SimNode& node, SimNode& other, Tick duration);
    void restart(SimNode& node, Tick duration);
    void replace_interface(SimNode& node, Tick duration);
    void restore_interface(SimNode& node, const InterfaceSettings& interface);

    void note(const char* what, Nid nid, Tick duration);
    void undo_after(Tick duration, std::function<void()> undo);
    template <class T>
    void set_for(Tick duration, T& knob, T value, T usual) {
        knob = value;
        undo_after(duration, [&knob, usual] { knob = usual; });
    }

    World& world_;
    Traffic& traffic_;
    Tick over_at_{};
    std::set<const void*> busy_;  ///< What must not be given a second fault of the same kind yet.
};

}  // namespace ulnet::sim
