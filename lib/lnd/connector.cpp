// When to dial, and when to give up.

#include "lnd/connector.hpp"

#include <algorithm>

namespace ulnet::lnd {
namespace {

using namespace std::chrono_literals;
using Reaction = PeerRecord::Reaction;

/// How long messages wait for a peer that was there before.
constexpr Tick redial_window = 5s;
/// For a peer that answers. A stuck race takes 20 tries, which must fit in a connect time-out.
constexpr Tick max_retry_pause = 200ms;
/// For replacing one connection of several, while the others carry the traffic.
constexpr Tick max_top_up_pause = 30s;
/// A new message does not wait longer than this for the pause that an earlier one earned.
constexpr Tick max_fresh_pause = 100ms;
/// A connection lost sooner than this is not redialled at once.
constexpr Tick flap_lifetime = 1s;
constexpr Tick gentle_close_limit = 500ms;

}  // namespace

Connector::Connector(Owner& owner, unsigned max_records, std::uint64_t seed)
    : owner_{owner}, max_records_{max_records}, random_{seed} {}

Connector::~Connector() = default;

Connector::Record* Connector::find_record(Key key, bool create) {
    if (const auto found = records_.find(key); found != records_.end()) return &found->second;
    if (!create) return nullptr;
    if (records_.size() >= max_records_) {
        if (dormant_.empty()) return nullptr;
        records_.erase(Key{dormant_.front().key});
    }
    Record& record = records_[key];
    record.key = key;
    return &record;
}

/// `visit` may remove the record that it is given.
template <class Visit>
void Connector::for_each_record(unsigned interface, Visit&& visit) {
    auto next = records_.lower_bound({interface, Nid{0}});
    while (next != records_.end() && next->first.first == interface) visit(next++->second);
}

Connector::Census Connector::census(const Record& record) const {
    const std::optional<unsigned> shard = owner_.owner_of(record.key.second);
    Census census;
    for (const Attempt& attempt : record.attempts) {
        const bool open = attempt.connection && attempt.state <= Attempt::State::established;
        if (open && attempt.shard != shard) {
            ++census.misplaced;
        } else if (attempt.state == Attempt::State::established) {
            ++census.live;
        } else if (attempt.pending()) {
            ++census.pending;
            census.dialling += attempt.dialled ? 1 : 0;
        } else if (attempt.dialled && attempt.established_at == Tick{}) {
            ++census.failing;
        }
    }
    return census;
}

Tick Connector::connect_timeout(const Record& record) const {
    const Tick timeout = std::chrono::seconds{local(record).tunables.timeout};
    return std::min(timeout, std::max<Tick>(5s, timeout / 4));
}

void Connector::on_dial_request(unsigned shard, Key key) {
    Errc refusal = Errc::ok;
    Record* record = nullptr;
    if (!interfaces[key.first] || interfaces[key.first]->nid.net() != key.second.net()) {
        refusal = Errc::interface_down;
    } else if (owner_.shard_for(key.second) != shard) {
        refusal = Errc::wrong_shard;
    } else if (record = find_record(key, true); record == nullptr) {
        refusal = Errc::exhausted;
    }
    if (record == nullptr) {
        return owner_.command(shard, {.kind = Command::Kind::dial_failed,
                                      .error = refusal,
                                      .final = true,
                                      .interface = static_cast<std::uint8_t>(key.first),
                                      .remote = key.second});
    }
    if (record->asker && record->asker != shard) {
        record->last_error = Errc::wrong_shard;
        give_up(*record);
    }
    record->asker = shard;
    record->asked_at = now_;
    record->give_up_at = now_ + (record->reached ? redial_window : connect_timeout(*record));
    record->retry_at = std::min(record->retry_at, now_ + max_fresh_pause);
    record->keeps_up = true;
    record->hopeless = record->answered = false;
    advance(*record);
}

void Connector::note_failure(Record& record, Errc error, Reaction reaction) {
    record.last_error = error;
    const bool connected = census(record).live > 0;
    const bool negotiating = reaction == Reaction::retry;
    record.hopeless = reaction == Reaction::give_up || (!negotiating && !record.reached);
    const Tick cap = connected     ? max_top_up_pause
                     : negotiating ? max_retry_pause
                                   : Tick{local(record).traits.max_redial_pause};
    // The pause that its absence has earned must not hold up a peer that is back.
    if (negotiating && !std::exchange(record.answered, true)) record.retries = 0;
    // Attempts that fail together count once.
    if (record.retry_at <= now_) record.retry_at = now_ + backoff(record.retries++, cap, random_());
    if (!record.asker) return;
    if (negotiating) {
        // The peer is there, so only the LND's time-out ends this.
        const Tick limit = record.asked_at + std::chrono::seconds{local(record).tunables.timeout};
        record.give_up_at = std::max(record.give_up_at, std::min(limit, now_ + redial_window));
    } else if (!record.hopeless) {
        owner_.command(*record.asker, {.kind = Command::Kind::dial_failed,
                                       .error = error,
                                       .interface = static_cast<std::uint8_t>(record.key.first),
                                       .remote = record.key.second});
    }
}

void Connector::note_loss(Attempt& attempt, Errc why) {
    Record& record = *attempt.record;
    if (why != Errc::cancelled) record.last_error = why;
    if (now_ - attempt.established_at >= flap_lifetime) {
        record.flaps = 0;
        return;
    }
    record.retry_at =
        now_ + backoff(record.flaps++, local(record).traits.max_redial_pause, random_());
}

void Connector::give_up(Record& record) {
    const Errc error = record.last_error == Errc::ok ? Errc::timed_out : record.last_error;
    if (error != Errc::wrong_shard && error != Errc::cancelled && error != Errc::interface_down) {
        log_.warning(now_, "cannot connect from %s to %s: %s", NidText{local(record).nid}.c_str(),
                     NidText{record.key.second}.c_str(), ulnet::describe(error));
        record.reached = false;
    }
    owner_.command(*std::exchange(record.asker, std::nullopt),
                   {.kind = Command::Kind::dial_failed,
                    .error = error,
                    .final = true,
                    .interface = static_cast<std::uint8_t>(record.key.first),
                    .remote = record.key.second});
}

/// Does what the record's state calls for. Every change to a record ends with this.
void Connector::advance(Record& record) {
    for_each_removable(record.attempts, [&](Attempt& attempt) {
        const bool timed =
            attempt.state <= Attempt::State::established && attempt.deadline != Tick{};
        if (timed && attempt.deadline <= now_) on_deadline(attempt);
    });
    if (record.asker && owner_.owner_of(record.key.second) != record.asker) {
        record.last_error = Errc::wrong_shard;
        give_up(record);
    }

    Census count = census(record);
    if (count.live > 0) record.asker.reset();
    if (count.live == 0 && !record.asker && count.pending == 0) record.keeps_up = false;
    const auto missing = [&]() -> unsigned {
        const bool wanted = record.asker || (count.live > 0 && record.keeps_up);
        // Until one is up, a single attempt is enough to learn when the peer is ready.
        const unsigned target =
            count.live == 0 && record.retries > 0 ? 1 : local(record).tunables.conns_per_peer;
        if (!wanted || record.hopeless || count.misplaced > 0) return 0;
        return target - std::min(target, count.live + count.pending);
    };
    if (now_ >= record.retry_at && count.failing == 0) {
        for (unsigned left = missing(); left > 0 && now_ >= record.retry_at; --left) dial(record);
        count = census(record);
    }
    if (record.asker && ((record.hopeless && count.pending == 0) || now_ >= record.give_up_at)) {
        if (!record.hopeless && record.retries == 0) record.last_error = Errc::timed_out;
        give_up(record);
    }

    std::optional<Tick> next;
    const auto wake_by = [&](Tick when) { next = std::min(next.value_or(when), when); };
    for (const Attempt& attempt : record.attempts) {
        if (attempt.state <= Attempt::State::established && attempt.deadline != Tick{}) {
            wake_by(attempt.deadline);
        }
    }
    if (record.asker) wake_by(record.give_up_at);
    if (missing() > 0 && count.failing == 0) wake_by(record.retry_at);
    set_timer(record, next);

    leave<Dormant>(record);
    if (record.attempts.empty() && !record.asker) dormant_.push_back(record);
}

void Connector::set_timer(Record& record, std::optional<Tick> when) {
    if (record.wake_at == when) return;
    if (record.wake_at) timers_.erase({*record.wake_at, record.key});
    record.wake_at = when;
    if (when) timers_.emplace(*when, record.key);
}

bool Connector::run_timers() {
    std::vector<Key> due;
    for (auto timer = timers_.begin(); timer != timers_.end() && timer->first <= now_; ++timer) {
        due.push_back(timer->second);
    }
    for (const Key& key : due) {
        if (Record* record = find_record(key, false)) advance(*record);
    }
    bool released = false;
    for (std::size_t left = held_requests_.size(); left > 0; --left) {
        HeldRequest held = std::move(held_requests_.front());
        held_requests_.pop_front();
        if (held.until > now_) {
            held_requests_.push_back(std::move(held));
        } else {
            released = true;
            on_request(*held.device, std::move(held.event), false);
        }
    }
    return released || !due.empty();
}

Tick Connector::next_deadline() const {
    Tick next = timers_.empty() ? Tick::max() : timers_.begin()->first;
    for (const HeldRequest& held : held_requests_) next = std::min(next, held.until);
    return next;
}

void Connector::close_interface(unsigned interface, Errc why, bool gently) {
    std::erase_if(held_requests_, [&](const HeldRequest& held) {
        return held.device == interfaces[interface]->device;
    });
    for_each_record(interface, [&](Record& record) {
        for_each_removable(record.attempts, [&](Attempt& attempt) {
            if (attempt.connection) {
                owner_.command(attempt.shard, {.kind = Command::Kind::hurry,
                                               .interface = static_cast<std::uint8_t>(interface),
                                               .remote = record.key.second});
            }
            if (!gently || attempt.state != Attempt::State::established) return end(attempt, why);
            attempt.deadline = now_ + gentle_close_limit;
            owner_.command(attempt.shard, {Command::Kind::retire, attempt.connection.get()});
        });
        advance(record);
    });
}

bool Connector::has_connections(unsigned interface) const {
    const auto first = records_.lower_bound({interface, Nid{0}});
    const auto last = records_.lower_bound({interface + 1, Nid{0}});
    return std::any_of(first, last, [](const auto& each) { return !each.second.attempts.empty(); });
}

void Connector::forget_interface(unsigned interface) {
    for_each_record(interface, [&](Record& record) {
        record.last_error = Errc::cancelled;
        if (record.asker) give_up(record);
        set_timer(record, std::nullopt);
        records_.erase(Key{record.key});
    });
}

void Connector::interface_returned(unsigned interface) {
    for_each_record(interface, [&](Record& record) {
        record.retries = 0;
        record.retry_at = now_;
        advance(record);
    });
}

unsigned Connector::disconnect(Nid remote, unsigned most, Errc why) {
    unsigned closed = 0;
    for (auto& entry : records_) {
        Record& record = entry.second;
        if (remote != any_nid && record.key.second != remote) continue;
        for (Attempt& attempt : record.attempts) {
            if (attempt.state != Attempt::State::established || (most != 0 && closed == most))
                continue;
            end(attempt, why);
            ++closed;
        }
        advance(record);
    }
    return closed;
}

void Connector::apply_rules() {
    for (auto& entry : records_) {
        for (const Attempt& attempt : entry.second.attempts) {
            if (attempt.state == Attempt::State::established) adjust(attempt);
        }
    }
}

void Connector::clear_faults() {
    rules_.clear();
    apply_rules();
    for (HeldRequest& held : held_requests_) held.until = now_;
    for (auto& entry : records_) {
        for (Attempt& attempt : entry.second.attempts) {
            if (attempt.state != Attempt::State::held) continue;
            attempt.deadline = now_;
            set_timer(entry.second, now_);
        }
    }
}

void Connector::describe(std::vector<RecordStatus>& records) const {
    for (const auto& entry : records_) {
        const Record& record = entry.second;
        const Census count = census(record);
        records.push_back({.local = local(record).nid,
                           .remote = record.key.second,
                           .incarnation = record.learned.incarnation(),
                           .depth = record.learned.depth(local(record)),
                           .max_fragments = record.learned.max_fragments(),
                           .connections = count.live,
                           .attempts = count.pending,
                           .dials = record.dials,
                           .races_won = record.learned.races_won,
                           .races_lost = record.learned.races_lost,
                           .reconnects = record.reconnects,
                           .last_error = record.last_error});
    }
}

void Connector::clear_statistics() {
    for (auto& entry : records_) {
        Record& record = entry.second;
        record.dials = record.reconnects = record.learned.races_won = record.learned.races_lost = 0;
    }
}

}  // namespace ulnet::lnd
