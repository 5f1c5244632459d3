#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include <ulnet/fault.hpp>

namespace ulnet::lnd {

/// The faults and traces that an operator has asked for. Only management reads them.
class FaultRules {
public:
    void add(const Fault& fault) { faults_.push_back(fault); }
    void clear() { faults_.clear(); }

    /// The first rule of this kind for the peer, which this uses once.
    std::optional<Fault> take(Fault::Kind kind, Nid peer) {
        const auto rule = find(kind, peer);
        if (rule == faults_.end()) return std::nullopt;
        Fault fault = *rule;
        if (rule->count != 0 && --rule->count == 0) faults_.erase(rule);
        return fault;
    }
    bool withholds(Nid peer) { return find(Fault::Kind::withhold_credits, peer) != faults_.end(); }

    void trace(Nid peer, bool on) {
        if (peer == any_nid) {
            traces_all_ = on;
            exceptions_.clear();
        } else if (on != traces_all_) {
            exceptions_.insert(peer);
        } else {
            exceptions_.erase(peer);
        }
    }
    bool traces(Nid peer) const { return traces_all_ != exceptions_.contains(peer); }

private:
    std::vector<Fault>::iterator find(Fault::Kind kind, Nid peer) {
        return std::find_if(faults_.begin(), faults_.end(), [&](const Fault& fault) {
            return fault.kind == kind && (fault.peer == any_nid || fault.peer == peer);
        });
    }

    std::vector<Fault> faults_;
    bool traces_all_ = false;
    std::set<Nid> exceptions_;
};

}  // namespace ulnet::lnd
