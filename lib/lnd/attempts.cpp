// One connection's way through management, from the first event to its destruction.

#include <algorithm>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>

#include "lnd/connector.hpp"

namespace ulnet::lnd {
namespace {

/// An overruled attempt is not cut off at once: the peer may just have accepted it.
constexpr Tick overruled_grace = std::chrono::seconds{2};
/// Twice what `conns_per_peer` allows, for crossed connects, and some that are still closing.
constexpr std::size_t max_attempts_per_peer = 320;

void send_reject(driver::Channel& channel, const wire::Reject& reject) {
    std::array<std::byte, wire::reject_size> bytes;
    wire::encode(reject, bytes.data());
    channel.reject(bytes);
}

wire::RejectReason reason_for(RejectAs kind) noexcept {
    switch (kind) {
        case RejectAs::race:
            return wire::RejectReason::race;
        case RejectAs::stale:
            return wire::RejectReason::stale;
        case RejectAs::no_resources:
            return wire::RejectReason::no_resources;
        case RejectAs::fatal:
            break;
    }
    return wire::RejectReason::fatal;
}

}  // namespace

void Connector::trace(const Record& record, const char* format, ...) const {
    if (!rules_.traces(record.key.second)) return;
    std::array<char, 256> text;
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text.data(), text.size(), format, arguments);
    va_end(arguments);
    log::notice("trace: %s and %s: %s", NidText{local(record).nid}.c_str(),
                NidText{record.key.second}.c_str(), text.data());
}

void Connector::dial(Record& record) {
    const Interface& interface = local(record);
    if (interface.device == nullptr || !interface.up) {
        return note_failure(record, Errc::interface_down, PeerRecord::Reaction::retry_if_known);
    }
    ++record.dials;
    trace(record, "dialling");
    auto channel = interface.device->resolve(record.key.second.address());
    if (!channel) {
        log_.warning(now_, "%s", channel.error().message.c_str());
        return note_failure(record, channel.error().code, PeerRecord::Reaction::retry_if_known);
    }
    Attempt& attempt = record.attempts.emplace_back(
        Attempt{.record = &record, .state = Attempt::State::resolving, .dialled = true});
    attempt.deadline = now_ + connect_timeout(record);
    attempt.channel = std::move(*channel);
    attempt.channel->owner = &attempt;
}

void Connector::handle(driver::Device& device, driver::DeviceEvent event) {
    using Kind = driver::DeviceEvent::Kind;
    using State = Attempt::State;
    if (event.kind == Kind::request) return on_request(device, std::move(event), true);
    if (event.channel->owner == nullptr) return;  // A request that a fault rule is holding.

    // An event that makes no sense in the attempt's state changes nothing.
    Attempt& attempt = *static_cast<Attempt*>(event.channel->owner);
    Record& record = *attempt.record;
    const bool handshaking = attempt.state == State::handshaking;
    if (event.kind == Kind::resolved && attempt.state == State::resolving) {
        if (const auto fault = rules_.take(Fault::Kind::delay_connects, record.key.second)) {
            attempt.state = State::held;
            attempt.deadline = now_ + fault->delay;
        } else {
            on_resolved(attempt);
        }
    } else if (event.kind == Kind::established && handshaking) {
        on_established(attempt, event.private_data);
    } else if (event.kind == Kind::rejected && handshaking && attempt.dialled) {
        on_rejected(attempt, event.private_data);
    } else if (event.kind == Kind::stale && handshaking) {
        end(attempt, Errc::rejected, PeerRecord::Reaction::retry);
    } else if (event.kind == Kind::rejected && handshaking) {
        end(attempt, Errc::rejected);
    } else if (event.kind == Kind::failed) {
        end(attempt, event.error);
    }
    advance(record);
}

void Connector::on_request(driver::Device& device, driver::DeviceEvent event, bool may_hold) {
    const auto request = wire::decode(event.private_data);
    if (!request) {
        log_.warning(now_, "refused a connection request that held %s", request.error());
        return send_reject(*event.incoming, make_reject(nullptr, wire::RejectReason::fatal));
    }
    const Nid remote = request->source;
    const auto named = std::find_if(interfaces.begin(), interfaces.end(), [&](const auto& each) {
        return each && each->device == &device && each->nid == request->destination;
    });
    const Interface* interface = named == interfaces.end() ? nullptr : &**named;
    // One that came while its interface is going would outlive the device.
    may_hold = may_hold && interface != nullptr && interface->up;
    if (const auto fault =
            may_hold ? rules_.take(Fault::Kind::delay_connects, remote) : std::nullopt) {
        held_requests_.push_back({now_ + fault->delay, &device, std::move(event)});
        return;
    }

    std::optional<wire::Reject> reject =
        screen_request(*request, interface, event.privileged_source);
    if (interface == nullptr) {
        log_.warning(now_, "refused %s, which asked for %s: that NID is not on this interface",
                     NidText{remote}.c_str(), NidText{request->destination}.c_str());
    } else if (reject && reject->reason == wire::RejectReason::fatal) {
        log_.warning(now_, "refused %s: its request is invalid, or not from a privileged port",
                     NidText{remote}.c_str());
    }
    if (reject) return send_reject(*event.incoming, *reject);

    const auto refusal = [&](wire::RejectReason reason) {
        return make_reject(interface, reason, request->version);
    };
    Record* record =
        interface->up ? find_record({named - interfaces.begin(), remote}, true) : nullptr;
    if (record == nullptr)
        return send_reject(*event.incoming, refusal(wire::RejectReason::no_resources));

    if (record->attempts.size() >= max_attempts_per_peer) {
        log_.warning(now_, "refused %s, which has too many connections", NidText{remote}.c_str());
        reject = refusal(wire::RejectReason::no_resources);
    } else if (const auto fault = rules_.take(Fault::Kind::reject_connects, remote)) {
        reject = refusal(reason_for(fault->reject_as));
    } else {
        reject = admit(*record, *request);
    }
    if (reject) {
        trace(*record, "refused a request: %s", wire::name(reject->reason));
        send_reject(*event.incoming, *reject);
        return advance(*record);
    }

    Attempt& attempt = record->attempts.emplace_back(
        Attempt{.record = record, .state = Attempt::State::adopting, .dialled = false});
    attempt.deadline = now_ + connect_timeout(*record);
    attempt.request = *request;
    attempt.channel = std::move(event.incoming);
    attempt.channel->owner = &attempt;
    if (const Result<> handed = hand_to_shard(attempt); !handed) {
        send_reject(*attempt.channel, refusal(wire::RejectReason::no_resources));
        record->last_error = handed.error().code;
        destroy(attempt);
    }
    advance(*record);
}

std::optional<wire::Reject> Connector::admit(Record& record, const wire::Message& request) {
    const Census count = census(record);
    const bool connected =
        std::any_of(record.attempts.begin(), record.attempts.end(),
                    [](const Attempt& each) { return each.state == Attempt::State::established; });
    switch (record.learned.admit(local(record), request, count.dialling > 0, connected)) {
        case PeerRecord::Admission::race:
            return make_reject(&local(record), wire::RejectReason::race, request.version);
        case PeerRecord::Admission::stale:
            close_stale(record.key.second, request.source_stamp, nullptr);
            // If it is the version that is new, no connection can stay either.
            for (Attempt& attempt : record.attempts) {
                if (attempt.state != Attempt::State::established) continue;
                end(attempt, Errc::disconnected, PeerRecord::Reaction::retry, true);
            }
            return make_reject(&local(record), wire::RejectReason::stale, request.version);
        case PeerRecord::Admission::overrule_own_attempts:
            log_.warning(now_,
                         "giving way in a race with %s, which has not answered our own request",
                         NidText{record.key.second}.c_str());
            for (Attempt& attempt : record.attempts) {
                if (!attempt.pending() || !attempt.dialled) continue;
                attempt.deadline = std::min(attempt.deadline, now_ + overruled_grace);
            }
            break;
        case PeerRecord::Admission::accept:
            break;
    }
    if (count.misplaced > 0) {
        return make_reject(&local(record), wire::RejectReason::race, request.version);
    }
    return std::nullopt;
}

void Connector::on_resolved(Attempt& attempt) {
    Record& record = *attempt.record;
    if (census(record).misplaced > 0) {
        return end(attempt, Errc::rejected, PeerRecord::Reaction::retry);
    }
    // Made only now, so that it has all that the record has learned while the peer was looked up.
    attempt.request = record.learned.make_request(local(record), record.key.second);
    if (const Result<> handed = hand_to_shard(attempt); !handed) {
        return end(attempt, handed.error().code, PeerRecord::Reaction::give_up);
    }
    attempt.request.parameters.depth = attempt.terms.depth;
}

/// Makes the lane, as deep as the request asks or else as the device allows.
Result<> Connector::hand_to_shard(Attempt& attempt) {
    Record& record = *attempt.record;
    const Interface& interface = local(record);
    attempt.shard = owner_.shard_for(record.key.second);
    std::uint16_t depth = attempt.request.parameters.depth;
    auto lane = attempt.channel->create(attempt.shard, depth);
    while (!lane && lane.error().code == Errc::too_large && depth > min_depth) {
        depth = std::max<std::uint16_t>(min_depth, depth - std::max(1, depth / 8));
        lane = attempt.channel->create(attempt.shard, depth);
    }
    if (!lane) {
        log_.warning(now_, "no connection to %s: %s", NidText{record.key.second}.c_str(),
                     lane.error().message.c_str());
        const bool too_large = lane.error().code == Errc::too_large;
        return fail(too_large ? Errc::device_failure : lane.error().code, {});
    }
    if (depth < attempt.request.parameters.depth) {
        log_.warning(now_, "connections to %s have depth %u: the device cannot make them %u deep",
                     NidText{record.key.second}.c_str(), depth, attempt.request.parameters.depth);
        record.learned.limit_depth(depth);
    }
    attempt.terms.depth = depth;

    auto connection = std::make_unique<Connection>();
    connection->lane = *lane;
    connection->device = interface.device_index;
    connection->held.set_capacity(2 * depth + 2);
    connection->id = next_connection_id_++;
    connection->interface = record.key.first;
    connection->local = interface.nid;
    connection->remote = record.key.second;
    connection->local_stamp = interface.incarnation;
    connection->dialled = attempt.dialled;
    connection->traits = interface.traits;
    connection->attempt = &attempt;
    attempt.connection = std::move(connection);
    attempt.state = Attempt::State::adopting;
    ++connection_count_;
    owner_.command(attempt.shard, {Command::Kind::adopt, attempt.connection.get()});
    return {};
}

void Connector::on_adopted(Attempt& attempt) {
    const Interface& interface = local(*attempt.record);
    std::array<std::byte, wire::connection_message_size + wire::offer_size> bytes{};
    attempt.state = Attempt::State::handshaking;
    if (attempt.dialled) {
        trace(*attempt.record, "asking for depth %u", attempt.request.parameters.depth);
        return attempt.channel->connect(
            {bytes.data(), wire::encode(attempt.request, bytes.data())});
    }
    trace(*attempt.record, "accepting at depth %u", attempt.terms.depth);
    attempt.terms = accepted_terms(interface, attempt.request, attempt.terms.depth);
    std::size_t length =
        wire::encode(make_accept(interface, attempt.request, attempt.terms.depth), bytes.data());
    if (attempt.terms.features != 0) {
        wire::encode_offer(attempt.terms.features, &bytes[length]);
        length += wire::offer_size;
    }
    attempt.channel->accept({bytes.data(), length});
}

void Connector::on_established(Attempt& attempt, std::span<const std::byte> private_data) {
    Record& record = *attempt.record;
    if (attempt.dialled) {
        const auto terms = dialled_terms(local(record), attempt.request, private_data);
        if (!terms) {
            log_.warning(now_, "%s accepted a connection with an invalid answer",
                         NidText{record.key.second}.c_str());
            return end(attempt, Errc::malformed, PeerRecord::Reaction::give_up);
        }
        attempt.terms = *terms;
    }
    close_stale(record.key.second, attempt.terms.remote_stamp, &attempt);
    if (record.lost > 0) {
        --record.lost;
        ++record.reconnects;
    }
    record.learned.on_established(attempt.terms);
    record.reached = true;
    record.hopeless = false;
    record.retries = 0;
    record.retry_at = now_;
    attempt.state = Attempt::State::established;
    attempt.established_at = now_;
    attempt.deadline = {};
    trace(record, "connection %" PRIu64 " is established at depth %u", attempt.connection->id,
          attempt.terms.depth);
    adjust(attempt);
    owner_.command(attempt.shard, {.kind = Command::Kind::establish,
                                   .connection = attempt.connection.get(),
                                   .terms = attempt.terms});
    if (record.asker == attempt.shard) record.asker.reset();
}

void Connector::on_rejected(Attempt& attempt, std::span<const std::byte> private_data) {
    Record& record = *attempt.record;
    const auto reject = wire::decode_reject(private_data);
    if (!reject) return end(attempt, Errc::rejected, PeerRecord::Reaction::give_up);
    trace(record, "refused by the peer: %s", wire::name(reject->reason));
    const PeerRecord::Reaction reaction = record.learned.on_reject(attempt.request, *reject);
    if (reaction == PeerRecord::Reaction::give_up) {
        const bool unknown_nid =
            reject->reason == wire::RejectReason::fatal && reject->incarnation == 0;
        log_.warning(now_, "%s refused the connection: %s", NidText{record.key.second}.c_str(),
                     unknown_nid ? "its address has no such NID; check the net's number"
                                 : wire::name(reject->reason));
    }
    if (reject->incarnation != 0) close_stale(record.key.second, reject->incarnation, &attempt);
    end(attempt, Errc::rejected, reaction);
}

void Connector::on_deadline(Attempt& attempt) {
    if (attempt.state == Attempt::State::held) {
        attempt.deadline = now_ + connect_timeout(*attempt.record);
        return on_resolved(attempt);
    }
    end(attempt, attempt.pending() ? Errc::timed_out : Errc::cancelled);
}

/// Closes the connections of every local interface to other incarnations of the NID.
void Connector::close_stale(Nid remote, std::uint64_t incarnation, const Attempt* except) {
    bool closed = false;
    for (unsigned interface = 0; interface < max_interfaces; ++interface) {
        Record* record = interfaces[interface] ? find_record({interface, remote}, false) : nullptr;
        if (record == nullptr) continue;
        for (Attempt& attempt : record->attempts) {
            if (&attempt != except && attempt.state == Attempt::State::established &&
                attempt.terms.remote_stamp != incarnation) {
                end(attempt, Errc::disconnected, PeerRecord::Reaction::retry, true);
                closed = true;
            }
        }
    }
    if (closed) log_.warning(now_, "%s has restarted", NidText{remote}.c_str());
}

/// May destroy the attempt, unless it is established.
void Connector::end(Attempt& attempt, Errc why, PeerRecord::Reaction reaction, bool stale) {
    if (attempt.state > Attempt::State::established) return;
    const bool adopting = attempt.state == Attempt::State::adopting;
    account_for_end(attempt, why, reaction);
    if (!attempt.connection) return destroy(attempt);
    // Until the shard has answered, it may yet turn the connection down and hand it back.
    if (adopting) return;
    owner_.command(attempt.shard, {.kind = Command::Kind::close,
                                   .connection = attempt.connection.get(),
                                   .error = why,
                                   .stale = stale});
}

void Connector::account_for_end(Attempt& attempt, Errc why, PeerRecord::Reaction reaction) {
    Record& record = *attempt.record;
    const Attempt::State state = std::exchange(attempt.state, Attempt::State::closing);
    trace(record, "%s: %s",
          state == Attempt::State::established ? "a connection closes" : "an attempt fails",
          ulnet::describe(why));
    if (state == Attempt::State::established) {
        ++record.lost;
        note_loss(attempt, why);
    } else if (attempt.dialled) {
        note_failure(record, why, reaction);
    }
}

void Connector::handle(unsigned shard, const Notice& notice) {
    using Kind = Notice::Kind;
    if (notice.kind == Kind::dial) return on_dial_request(shard, {notice.interface, notice.remote});
    Attempt& attempt = *static_cast<Attempt*>(notice.connection->attempt);
    Record& record = *attempt.record;
    if (notice.kind == Kind::adopted) {
        if (attempt.state == Attempt::State::adopting) {
            on_adopted(attempt);
        } else {
            owner_.command(shard, {.kind = Command::Kind::close,
                                   .connection = notice.connection,
                                   .error = Errc::cancelled});
        }
    } else if (notice.kind == Kind::early_data) {
        if (attempt.state == Attempt::State::handshaking) attempt.channel->data_arrived();
    } else if (notice.kind == Kind::stopped) {
        if (attempt.state <= Attempt::State::established) {
            account_for_end(attempt, notice.error, PeerRecord::Reaction::retry_if_known);
        }
        attempt.state = Attempt::State::draining;
        attempt.channel->disconnect();
        owner_.command(shard, {Command::Kind::drain, notice.connection});
    } else {
        if (attempt.state == Attempt::State::adopting) {
            log_.warning(now_, "no room for peer %s: raise Limits::peers",
                         NidText{record.key.second}.c_str());
            account_for_end(attempt, Errc::exhausted, PeerRecord::Reaction::give_up);
            if (!attempt.dialled) {
                send_reject(*attempt.channel,
                            make_reject(&local(record), wire::RejectReason::no_resources));
            }
        }
        destroy(attempt);
    }
    advance(record);
}

void Connector::destroy(Attempt& attempt) {
    if (attempt.connection) --connection_count_;
    attempt.record->attempts.remove_if([&](const Attempt& each) { return &each == &attempt; });
}

void Connector::adjust(const Attempt& attempt) {
    const Nid remote = attempt.record->key.second;
    owner_.command(attempt.shard, {.kind = Command::Kind::adjust,
                                   .connection = attempt.connection.get(),
                                   .traced = rules_.traces(remote),
                                   .withholding = rules_.withholds(remote)});
}

}  // namespace ulnet::lnd
