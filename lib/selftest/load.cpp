#include "selftest/load.hpp"

#include "selftest/workload.hpp"

namespace ulnet::selftest {

namespace {

Errc judge_reply(Unit& unit) noexcept {
    const Message& reply = unit.reply;
    if (unit.workload.operation == Operation::ping) {
        const bool echoed =
            reply.get(field::ping::echoed_magic) == ping_magic &&
            reply.get(field::ping::echoed_sequence) == unit.request.get(field::ping::sequence);
        return echoed ? Errc::ok : Errc::malformed;
    }
    const Answer answer = reply.get(field::answer);
    if (answer != Answer::ok) {
        unit.corrupt = answer == Answer::bad_data;
        return Errc::remote_error;
    }
    unit.corrupt = unit.workload.operation == Operation::read &&
                   !holds_pattern(unit.sink, unit.workload.check, reply.swapped());
    return unit.corrupt ? Errc::malformed : Errc::ok;
}

}  // namespace

Load::Load(Sinks& sinks, std::span<std::byte> pattern, std::chrono::milliseconds timeout)
    : sinks_{sinks}, pattern_{pattern}, requester_{timeout} {}

void Load::launch(Unit& unit) noexcept {
    const Workload& workload = unit.workload;
    unit.corrupt = false;
    unit.procedure = procedure_of(workload.operation);
    unit.request.make_request(unit.procedure, unit.features);
    switch (workload.operation) {
        case Operation::ping:
            return send_ping(unit);
        case Operation::write:
            return send_bulk(unit, pattern_.first(workload.length), Access::get);
        case Operation::read:
            return sinks_.claim(unit, workload.length, workload.check == Check::none, granted_);
    }
}

void Load::abort(Unit& unit) noexcept {
    if (!listed<Claim>(unit)) return requester_.abort(unit, Errc::cancelled);
    sinks_.release(unit);
    unit.status = Errc::cancelled;
    never_sent_.push_back(unit);
}

bool Load::submit() noexcept {
    while (Claim* claim = take_first(granted_)) {
        auto& unit = static_cast<Unit&>(*claim);
        poison(unit.sink, unit.workload.check);
        send_bulk(unit, unit.sink, Access::put);
    }
    return requester_.submit();
}

Unit* Load::take_finished() noexcept {
    auto* unit = static_cast<Unit*>(requester_.take_finished());
    if (unit == nullptr) return static_cast<Unit*>(take_first(never_sent_));
    if (unit->status == Errc::ok) unit->status = judge_reply(*unit);
    sinks_.release(*unit);
    return unit;
}

void Load::send_ping(Unit& unit) noexcept {
    // Nobody reads the time in a ping, so it need not be fresher than this.
    const Tick now = requester_.shard().now();
    if (wall_clock_read_at_ < Tick{0} || now - wall_clock_read_at_ > std::chrono::milliseconds{1}) {
        wall_clock_ = std::chrono::system_clock::now().time_since_epoch();
        wall_clock_read_at_ = now;
    }
    unit.request.set(field::ping::magic, ping_magic);
    unit.request.set(field::ping::sequence, next_sequence_++);
    unit.request.set(field::ping::seconds, wall_clock_ / std::chrono::seconds{1});
    unit.request.set(field::ping::nanoseconds, (wall_clock_ % std::chrono::seconds{1}).count());
    unit.bulk = {};
    requester_.start(unit);
}

void Load::send_bulk(Unit& unit, std::span<std::byte> bulk, Access access) noexcept {
    unit.request.set(field::brw::operation, static_cast<std::uint32_t>(unit.workload.operation));
    unit.request.set(field::brw::length, unit.workload.length);
    unit.request.set(field::brw::check, static_cast<std::uint32_t>(unit.workload.check));
    unit.bulk = bulk;
    unit.bulk_access = access;
    requester_.start(unit);
}

}  // namespace ulnet::selftest
