#include "runtime/management.hpp"

#include "runtime/pools.hpp"
#include "runtime/shard_core.hpp"

namespace ulnet::runtime {
namespace {

using namespace std::chrono_literals;

constexpr Tick pulse_period = 1s;
/// For orders that wait for room in a ring, whose reader does not wake its writer.
constexpr Tick retry_period = 1ms;
constexpr unsigned reports_per_step = 256;

}  // namespace

std::size_t Management::pool_bytes(const Limits& limits) { return runtime::pool_bytes(limits); }

Management::Management(const Settings& settings, unsigned shards, Host& host,
                       std::span<std::byte> heap)
    : host_{host},
      limits_{settings.limits},
      wiring_{shards, limits_},
      regions_{heap},
      connector_{directory_, limits_.peers, host.new_incarnation()},
      pulses_(shards) {
    interfaces_.serve(connector_);
}

Management::~Management() = default;

Result<std::unique_ptr<Management>> Management::create(const Settings& settings, unsigned shards,
                                                       Host& host, std::span<std::byte> heap,
                                                       std::span<std::byte> control) {
    if (shards == 0 || shards > max_shards) {
        return fail(Errc::invalid_argument,
                    "a node has from 1 to " + std::to_string(max_shards) + " shards");
    }
    if (auto valid = validate(settings); !valid) return fail(valid.error());
    std::unique_ptr<Management> management{new Management{settings, shards, host, heap}};
    if (auto started = management->start(settings, control); !started) return fail(started.error());
    return management;
}

Result<> Management::start(const Settings& settings, std::span<std::byte> control) {
    const unsigned shards = wiring_.shard_count();
    for (unsigned index = 0; index < shards; ++index) {
        auto pools = make_pools(host_, index, shards, limits_);
        if (!pools) return fail(pools.error());
        shards_.push_back(std::make_unique<ShardCore>(
            std::move(*pools),
            ShardCore::Surroundings{index, limits_, host_, wiring_, regions_,
                                    control.subspan(index * control_bytes, control_bytes)}));
        // An application that polls the shard itself may send before its first pass.
        shards_.back()->stack().global = settings.global;
    }
    if (auto registered = register_memory(control); !registered) return fail(registered.error());
    if (auto set = set_global(settings.global); !set) return set;
    for (const InterfaceSettings& interface : settings.interfaces) {
        if (auto added = add_interface(interface); !added) return fail(added.error());
    }
    for (const RouteSettings& route : settings.routes) {
        if (auto added = add_route(route); !added) return added;
    }
    return add_peers(settings.peers);
}

/// For a request that may come after a long sleep.
lnd::Connector& Management::connector_now() {
    connector_.set_time(now_ = host_.read_clock());
    return connector_;
}

bool Management::read_reports(unsigned shard) {
    return wiring_.shard(shard).reports.drain(reports_per_step, [&](const Report& report) {
        if (const auto* about_peer = std::get_if<lnet::Notice>(&report)) {
            return directory_.handle(shard, *about_peer);
        }
        const auto& notice = std::get<lnd::Notice>(report);
        if (notice.kind == lnd::Notice::Kind::device_detached)
            return interfaces_.detached(notice.device);
        connector_.handle(shard, notice);
    }) != 0;
}

bool Management::step(Tick now) {
    connector_.set_time(now_ = now);
    postman_.begin_batch();
    bool busy = false;
    for (unsigned shard = 0; shard < shard_count(); ++shard) busy = read_reports(shard) || busy;
    busy = interfaces_.step(now) || busy;
    busy = connector_.run_timers() || busy;
    if (now >= next_pulse_check_) check_pulses();
    return postman_.deliver() || busy;
}

/// Even a sleeping shard makes ten passes a second.
void Management::check_pulses() {
    const bool on_time = now_ < next_pulse_check_ + pulse_period;
    next_pulse_check_ = now_ + pulse_period;
    for (unsigned index = 0; index < shard_count(); ++index) {
        Pulse& pulse = pulses_[index];
        const std::uint64_t passes = shards_[index]->counters().passes;
        const bool silent = on_time && passes != 0 && std::exchange(pulse.passes, passes) == passes;
        if (silent && !pulse.silent) {
            log::warning("shard %u has not polled for a second: code on a shard must not block",
                         index);
        }
        pulse.silent = silent;
    }
}

Tick Management::next_deadline() const {
    return std::min({connector_.next_deadline(), interfaces_.next_deadline(),
                     postman_.has_waiting() ? now_ + retry_period : next_pulse_check_});
}

void Management::begin_stop() {
    clear_faults();
    for (const Nid nid : nids()) {
        [[maybe_unused]] const Result<> removed = remove_interface(nid);
    }
}

bool Management::stopped() const { return nids().empty() && !removing(); }

Settings Management::settings() const {
    return {interfaces_.settings(), directory_.routes(), directory_.configured_peers(), global_,
            limits_};
}

Result<Nid> Management::add_interface(const InterfaceSettings& interface) {
    connector_now();
    return interfaces_.add(interface);
}

Result<> Management::remove_interface(Nid nid) {
    connector_now();
    return interfaces_.remove(nid);
}

Result<> Management::set_global(const GlobalSettings& global) {
    return validate(global).map([&] { postman_.broadcast(global_ = global); });
}

Result<> Management::add_route(const RouteSettings& route) {
    if (auto valid = validate(route); !valid) return valid;
    const auto is_local = [all = nids()](Net net) {
        return std::ranges::any_of(all, [&](Nid nid) { return nid.net() == net; });
    };
    if (is_local(route.net)) {
        return fail(Errc::invalid_argument,
                    to_string(route.net) + " is a local net, so it needs no route");
    }
    if (!is_local(route.gateway.net())) {
        return fail(Errc::no_route, "the gateway " + to_string(route.gateway) +
                                        " is not on a local net; add an interface on " +
                                        to_string(route.gateway.net()) + " first");
    }
    return directory_.add_route(route);
}

Result<unsigned> Management::place(Nid peer, std::optional<unsigned> preferred) {
    if (peer == any_nid) return fail(Errc::invalid_argument, "a peer cannot be the wildcard NID");
    if (preferred >= shard_count()) {
        return fail(Errc::invalid_argument,
                    "this node's shards are 0 to " + std::to_string(shard_count() - 1));
    }
    return directory_.place(peer, preferred);
}

Result<> Management::disconnect(Nid peer) {
    if (connector_now().disconnect(peer, 0, Errc::cancelled) != 0) return {};
    return fail(Errc::not_found, "there is no connection to " + to_string(peer));
}

Result<> Management::trace(Nid peer, bool on) {
    connector_.rules().trace(peer, on);
    connector_.apply_rules();
    return {};
}

Result<> Management::starve(const std::string& pool) {
    std::string names;
    for (unsigned index = 0; index <= lnet::Stack::pool_count; ++index) {
        const char* name = shards_.front()->stack().pool_name(index);
        if (pool == name) return postman_.broadcast(Starvation{index, true}), Result<>{};
        names += std::string{index == 0 ? "" : ", "} + name;
    }
    return fail(Errc::not_found, "there is no pool '" + pool + "'; the pools are " + names);
}

Result<> Management::inject(const Fault& fault) {
    if (fault.kind == Fault::Kind::starve_pool) return starve(fault.pool);
    if (fault.kind == Fault::Kind::drop_connection) {
        if (connector_now().disconnect(fault.peer, fault.count, Errc::disconnected) != 0) return {};
        return fail(Errc::not_found, "there is no such connection to drop");
    }
    connector_.rules().add(fault);
    connector_.apply_rules();
    return {};
}

void Management::clear_faults() {
    connector_now().clear_faults();
    host_.wake_management();
    for (unsigned pool = 0; pool <= lnet::Stack::pool_count; ++pool)
        postman_.broadcast(Starvation{pool, false});
}

void Management::describe(Status& status) const {
    interfaces_.describe(status.interfaces);
    connector_.describe(status.records);
    status.configured_peers = directory_.configured_peers();
}

std::size_t Management::survey_rows() const {
    constexpr std::size_t for_newcomers = 64;
    return std::max(connector_.connection_count(), directory_.nid_count() * nids().size()) +
           for_newcomers;
}

}  // namespace ulnet::runtime
