#include "sim/world/audit.hpp"

#include <algorithm>

#include "lnd/connection.hpp"
#include "wire/packed.hpp"

namespace ulnet::sim {
namespace {

using lnd::Connection;
using lnd::Transfer;

struct Tally {
    unsigned requests = 0;  ///< Frames that cost a credit.
    unsigned returned = 0;  ///< Credits on their way home.

    void add(std::span<const std::byte> frame, bool version_1) {
        if (wire::is_packed(frame.data(), frame.size())) {
            ++requests;
            returned += wire::packed_credits(frame.data());
            return;
        }
        using enum wire::Type;
        const auto type = static_cast<wire::Type>(frame[6]);
        if (type == immediate || type == put_req || type == get_req || type == agree ||
            (type == noop && version_1)) {
            ++requests;
        }
        returned += std::to_integer<unsigned>(frame[7]);
    }
};

const Connection* established(const Endpoint& lane) {
    if (lane.scripted || !lane.usable()) return nullptr;
    const auto* connection = static_cast<const Connection*>(lane.owner());
    return connection != nullptr && connection->established() ? connection : nullptr;
}

unsigned count(const List<Transfer>& transfers, Transfer::Step step) {
    return std::ranges::count(transfers, step, &Transfer::step);
}

Tally unseen_from(const Endpoint& lane, bool version_1) {
    Tally tally;
    lane.for_each_unseen_frame(
        [&](std::span<const std::byte> frame) { tally.add(frame, version_1); });
    return tally;
}

void expect_depth(const Endpoint& lane, const Connection& at, const char* what, unsigned total) {
    if (total == at.terms.depth) return;
    lane.fabric.fail("%s to %s: %u %s are accounted for at depth %u", NidText{at.local}.c_str(),
                     NidText{at.remote}.c_str(), total, what, at.terms.depth);
}

/// Each of the sender's credits is in exactly one place.
void audit_conservation(const Endpoint& lane, const Connection& sender, const Connection& receiver,
                        const Tally& outward, const Tally& homeward) {
    using enum Transfer::Step;
    Tally held;
    for (const lnd::Frame& frame : receiver.held)
        held.add({frame.data, frame.length}, sender.version_1());
    const unsigned unsent =
        (sender.link->filling == &sender ? 1 : 0) + count(sender.sinks, get_req);
    const unsigned accepted = count(receiver.sinks, put_ack) + count(receiver.rendezvous, put_ack);
    expect_depth(lane, sender, "credits",
                 sender.credits + unsent + outward.requests + held.requests + receiver.offers_held +
                     accepted + receiver.owed + homeward.returned);
}

}  // namespace

void audit_credits(const Endpoint& lane) {
    using enum Transfer::Step;
    const Connection* here = established(lane);
    if (here == nullptr) return;
    const unsigned depth = here->terms.depth;
    if (std::max({here->credits, here->reserved, here->owed}) > depth || depth > lane.depth() ||
        (!lane.lends && here->uncompleted() > 2 * depth + 2)) {
        return lane.fabric.fail("%s to %s: C %u, R %u, O %u and S %u do not fit depth %u",
                                NidText{here->local}.c_str(), NidText{here->remote}.c_str(),
                                here->credits, here->reserved, here->owed, here->uncompleted(),
                                depth);
    }
    expect_depth(lane, *here, "reserved credits",
                 here->reserved + count(here->sinks, get_req) + count(here->rendezvous, get_req) +
                     count(here->rendezvous, put_req));

    const Connection* there = established(*lane.peer());
    if (there == nullptr) return;
    const Tally outward = unseen_from(lane, here->version_1());
    const Tally homeward = unseen_from(*lane.peer(), here->version_1());
    audit_conservation(lane, *here, *there, outward, homeward);
    audit_conservation(lane, *there, *here, homeward, outward);
}

}  // namespace ulnet::sim
