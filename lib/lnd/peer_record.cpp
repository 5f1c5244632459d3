#include "lnd/peer_record.hpp"

#include <algorithm>

namespace ulnet::lnd {
namespace {

using wire::RejectReason;

constexpr std::uint16_t version_1_depth = 8;

/// How kernels from 2.16 on rank NIDs in a race, on little-endian hosts.
std::uint32_t hashed_rank(Nid nid) noexcept {
    return nid.net().value ^ __builtin_bswap32(nid.address());
}

std::uint16_t depth_limit(const Identity& local, std::uint16_t version) noexcept {
    return version == wire::version_1 ? version_1_depth : local.tunables.peer_credits;
}

bool extended(const Identity& local, const wire::Message& request) noexcept {
    return local.tunables.extensions && (request.credits & wire::offers_extensions) != 0 &&
           request.version == wire::version_2 && request.order == std::endian::native;
}

Terms make_terms(const Identity& local, const wire::Message& peer, std::uint16_t depth,
                 std::uint32_t features) noexcept {
    const Tunables& tunables = local.tunables;
    const auto scaled = [&](unsigned value) { return value * depth / tunables.peer_credits; };
    const unsigned high_water =
        peer.version == wire::version_1
            ? depth - 1U
            : std::clamp(scaled(tunables.peer_credits_hiw), depth / 2U, depth - 1U);
    const unsigned send_limit =
        tunables.concurrent_sends == 0
            ? depth
            : std::clamp(scaled(tunables.concurrent_sends), depth / 2U, 2U * depth);
    return {.version = peer.version,
            .depth = depth,
            .max_fragments = peer.parameters.max_fragments,
            .high_water = static_cast<std::uint16_t>(high_water),
            .send_limit = static_cast<std::uint16_t>(send_limit),
            .features = features,
            .max_retransmits = tunables.max_retransmits,
            .remote_stamp = peer.source_stamp,
            .timeout = std::chrono::seconds{tunables.timeout},
            .keepalive = std::chrono::seconds{tunables.keepalive}};
}

}  // namespace

std::uint32_t Identity::features() const noexcept {
    return wire::feature_packing | (traits.lends ? wire::feature_lending : 0);
}

wire::Reject make_reject(const Identity* local, RejectReason reason,
                         std::uint16_t version) noexcept {
    wire::Reject reject{.version = version, .reason = reason};
    reject.parameters.max_message_size = wire::max_message_size;
    if (local != nullptr) {
        reject.incarnation = local->incarnation;
        reject.parameters.depth = depth_limit(*local, version);
        reject.parameters.max_fragments = wire::max_fragments;
    }
    return reject;
}

std::optional<wire::Reject> screen_request(const wire::Message& request, const Identity* local,
                                           bool privileged_source) noexcept {
    if (local == nullptr || (local->tunables.require_privileged_port && !privileged_source)) {
        return make_reject(local, RejectReason::fatal);
    }
    if (request.destination_stamp != 0 && request.destination_stamp != local->incarnation) {
        return make_reject(local, RejectReason::stale);
    }
    const auto refuse = [&](RejectReason reason) {
        const bool explains = request.version == wire::version_2;
        return make_reject(local, explains ? reason : RejectReason::fatal, request.version);
    };
    const wire::ConnectionParameters& wanted = request.parameters;
    if (request.type != wire::Type::connreq || request.source_stamp == 0 ||
        request.source.net() != local->nid.net()) {
        return refuse(RejectReason::fatal);
    }
    if (wanted.depth > depth_limit(*local, request.version))
        return refuse(RejectReason::queue_depth);
    if (wanted.max_fragments == 0 || wanted.max_fragments > wire::max_fragments) {
        return refuse(RejectReason::fragments);
    }
    if (wanted.depth < min_peer_depth || wanted.max_message_size > wire::max_message_size) {
        return refuse(RejectReason::fatal);
    }
    return std::nullopt;
}

wire::Message make_accept(const Identity& local, const wire::Message& request,
                          std::uint16_t depth) noexcept {
    return {.version = request.version,
            .type = wire::Type::connack,
            .source = local.nid,
            .source_stamp = local.incarnation,
            .destination = request.source,
            .destination_stamp = request.source_stamp,
            .parameters = {depth, request.parameters.max_fragments, wire::max_message_size}};
}

Terms accepted_terms(const Identity& local, const wire::Message& request,
                     std::uint16_t depth) noexcept {
    return make_terms(local, request, depth, extended(local, request) ? local.features() : 0);
}

std::optional<Terms> dialled_terms(const Identity& local, const wire::Message& request,
                                   std::span<const std::byte> answer) noexcept {
    const auto accept = wire::decode(answer);
    if (!accept || accept->type != wire::Type::connack || accept->version != request.version ||
        accept->source != request.destination || accept->source_stamp == 0 ||
        accept->destination != request.source ||
        accept->destination_stamp != request.source_stamp) {
        return std::nullopt;
    }
    const wire::ConnectionParameters &given = accept->parameters, &asked = request.parameters;
    if (given.depth < min_peer_depth || given.depth > asked.depth || given.max_fragments == 0 ||
        given.max_fragments > asked.max_fragments ||
        given.max_message_size > wire::max_message_size) {
        return std::nullopt;
    }
    std::uint32_t features = 0;
    if (extended(local, request) && accept->order == std::endian::native) {
        features =
            wire::decode_offer(answer.subspan(wire::connection_message_size)) & local.features();
    }
    return make_terms(local, *accept, given.depth,
                      (features & wire::feature_packing) != 0 ? features : 0);
}

void PeerRecord::meet(std::uint64_t incarnation) noexcept {
    if (incarnation == 0) return;
    if (incarnation_ != 0 && incarnation != incarnation_) {
        version_ = wire::version_2;
        depth_ = unlimited_depth;
        max_fragments_ = default_fragments;
        race_rejects_ = 0;
    }
    incarnation_ = incarnation;
}

bool PeerRecord::wishes(const Identity& local, Nid remote) const noexcept {
    return local.tunables.extensions && losses_in_a_row_ >= losses_before_wish &&
           local.nid < remote;
}

PeerRecord::Admission PeerRecord::admit(const Identity& local, const wire::Message& request,
                                        bool dialling, bool connected) noexcept {
    const bool stale =
        connected && (request.source_stamp != incarnation_ || request.version != version_);
    // What a request says holds even if it is refused: our own attempt may be about to ask.
    meet(request.source_stamp);
    version_ = request.version;
    depth_ = request.parameters.depth;
    max_fragments_ = request.parameters.max_fragments;
    if (stale) return Admission::stale;

    Admission admission = Admission::accept;
    if (dialling) {
        const Nid remote = request.source;
        const std::uint8_t bits = local.tunables.extensions ? request.credits : 0;
        const bool knows_wish = (bits & wire::knows_win_wish) != 0;
        // A stock peer ranks NIDs in one of two ways. Refusing only when both agree is safe with
        // either: at worst both sides accept, and a spare connection does no harm.
        const bool outranks =
            local.nid > remote && (knows_wish || hashed_rank(local.nid) > hashed_rank(remote));
        const bool wished = knows_wish && (bits & wire::win_wish) != 0;
        if (outranks || (knows_wish && wishes(local, remote))) {
            if (!wished && race_rejects_ < max_race_rejects) {
                ++race_rejects_;
                ++races_won;
                return Admission::race;
            }
            admission = Admission::overrule_own_attempts;
        }
    }
    race_rejects_ = 0;
    return admission;
}

std::uint16_t PeerRecord::depth(const Identity& local) const noexcept {
    return std::min(depth_, depth_limit(local, version_));
}

wire::Message PeerRecord::make_request(const Identity& local, Nid remote) noexcept {
    std::uint8_t bits = 0;
    if (local.tunables.extensions) bits = wire::offers_extensions | wire::knows_win_wish;
    if (wishes(local, remote)) bits |= wire::win_wish;
    return {.version = version_,
            .type = wire::Type::connreq,
            .credits = bits,
            .source = local.nid,
            .source_stamp = local.incarnation,
            .destination = remote,
            .destination_stamp = incarnation_,
            .parameters = {depth(local), max_fragments_, wire::max_message_size}};
}

PeerRecord::Reaction PeerRecord::on_reject(const wire::Message& request,
                                           const wire::Reject& reject) noexcept {
    meet(reject.incarnation);
    losses_in_a_row_ = reject.reason == RejectReason::race ? losses_in_a_row_ + 1 : 0;
    // Offers are compared with what this attempt asked, as another may have learned them already.
    const wire::ConnectionParameters &offer = reject.parameters, &asked = request.parameters;
    switch (reject.reason) {
        case RejectReason::race:
            ++races_lost;
            return Reaction::retry;
        case RejectReason::stale:
            if (reject.incarnation == 0) incarnation_ = 0;
            return Reaction::retry;
        case RejectReason::queue_depth:
            if (offer.depth < min_peer_depth || offer.depth >= asked.depth)
                return Reaction::give_up;
            depth_ = std::min(depth_, offer.depth);
            return Reaction::retry;
        case RejectReason::fragments:
            // An old node with a global memory region insists on its own limit, even a higher one.
            if (offer.max_fragments == 0 || offer.max_fragments > wire::max_fragments ||
                offer.max_fragments == asked.max_fragments) {
                return Reaction::give_up;
            }
            max_fragments_ = offer.max_fragments;
            return Reaction::retry;
        case RejectReason::fatal:
        case RejectReason::incompatible:
            if (reject.version != wire::version_1 || request.version == wire::version_1) {
                return Reaction::give_up;
            }
            version_ = wire::version_1;
            return Reaction::retry;
        case RejectReason::no_resources:
        case RejectReason::early:
            return Reaction::retry_if_known;
        default:
            return Reaction::give_up;
    }
}

void PeerRecord::on_established(const Terms& terms) noexcept {
    // A late request of the peer's former incarnation can have wiped what this attempt went by.
    const bool wiped = incarnation_ != 0 && incarnation_ != terms.remote_stamp;
    meet(terms.remote_stamp);
    if (wiped) {
        depth_ = terms.depth;
        max_fragments_ = terms.max_fragments;
    }
    version_ = terms.version;
    losses_in_a_row_ = 0;
}

Tick backoff(unsigned retries, Tick cap, std::uint64_t random) noexcept {
    const Tick full =
        std::min<Tick>(cap, std::chrono::milliseconds{1LL << std::min(retries / 2, 20U)});
    return full - Tick{random % (full.count() / 2 + 1)};
}

}  // namespace ulnet::lnd
