#include "runtime/interfaces.hpp"

#include <algorithm>

#include "settings/validate.hpp"

namespace ulnet::runtime {
namespace {

using Kind = driver::DeviceEvent::Kind;

constexpr Tick reopen_period = std::chrono::milliseconds{500};
/// One device's events must not keep management from its other work.
constexpr unsigned events_per_step = 256;

template <class Slots>
unsigned first_vacant(const Slots& slots) {
    return std::ranges::find_if(slots, [](const auto& slot) { return !slot; }) - slots.begin();
}

}  // namespace

Interfaces::Interfaces(Host& host, Postman& postman, lnd::Regions& regions)
    : host_{host}, postman_{postman}, regions_{regions} {}

Interfaces::~Interfaces() {
    for (unsigned port = 0; port < max_interfaces; ++port) {
        if (ports_[port] && ports_[port]->device) close(port);
    }
}

template <class Visit>
void Interfaces::for_each_member(unsigned port, Visit&& visit) {
    for (unsigned id = 0; id < max_interfaces; ++id) {
        if (members_[id] && members_[id]->port == port) visit(id);
    }
}

std::vector<unsigned> Interfaces::ids() const {
    std::vector<unsigned> ids;
    for (unsigned id = 0; id < max_interfaces; ++id) {
        if (members_[id] && !members_[id]->leaving) ids.push_back(id);
    }
    std::ranges::sort(ids, {}, [&](unsigned id) { return members_[id]->seniority; });
    return ids;
}

Result<unsigned> Interfaces::find(Nid nid) const {
    for (const unsigned id : ids()) {
        if (connector_->interfaces[id]->nid == nid) return id;
    }
    return fail(Errc::not_found, to_string(nid) + " is not one of this node's interfaces");
}

std::optional<unsigned> Interfaces::port_shared_by(const InterfaceSettings& settings) const {
    for (const unsigned id : ids()) {
        const InterfaceSettings& other = members_[id]->settings;
        const bool same_address =
            settings.name.empty() ? settings.address == connector_->interfaces[id]->nid.address()
                                  : settings.name == other.name;
        if (same_address && settings.net.type() == NetType::o2ib &&
            other.net.type() == NetType::o2ib &&
            settings.tunables.service == other.tunables.service) {
            return members_[id]->port;
        }
    }
    return std::nullopt;
}

void Interfaces::deregister_regions(unsigned port, unsigned region_limit) {
    for (unsigned region = 0; region < region_limit; ++region) {
        if (!regions_.bytes(region).empty())
            ports_[port]->device->deregister_memory(regions_.keys(region)[port]);
    }
}

Result<> Interfaces::open(unsigned port) {
    Port& opening = *ports_[port];
    auto device = host_.open_device(opening.settings);
    if (!device) return fail(device.error());
    opening.device = std::move(*device);
    for (unsigned region = 0; region < regions_.limit(); ++region) {
        if (regions_.bytes(region).empty()) continue;
        const auto key = opening.device->register_memory(regions_.bytes(region));
        if (!key) {
            deregister_regions(port, region);
            opening.device.reset();
            return fail(key.error());
        }
        regions_.keys(region)[port] = *key;
    }
    host_.watch(opening.device->event_fd());
    opening.state = Port::State::open;
    opening.link_up = true;
    opening.attached_shards = postman_.shard_count();
    for (unsigned shard = 0; shard < postman_.shard_count(); ++shard) {
        postman_.send(shard, lnd::Command{.kind = lnd::Command::Kind::attach_device,
                                          .device = static_cast<std::uint8_t>(port),
                                          .queue = &opening.device->queue(shard)});
    }
    return {};
}

void Interfaces::close(unsigned port) {
    deregister_regions(port, regions_.limit());
    host_.unwatch(ports_[port]->device->event_fd());
    ports_[port]->device.reset();
    ports_[port]->state = Port::State::absent;
}

/// Puts the interface on its port's device, whose address decides its NID.
void Interfaces::bind(unsigned id) {
    const Member& member = *members_[id];
    const Port& port = *ports_[member.port];
    std::optional<lnd::Connector::Interface>& interface = connector_->interfaces[id];
    const Nid nid = Nid::of(member.settings.net, port.device->address());
    if (interface && interface->nid != nid) {
        connector_->forget_interface(id);
        postman_.broadcast(lnet::LocalInterface{.id = static_cast<std::uint8_t>(id)});
        interface.reset();
    }
    if (!interface)
        interface.emplace(lnd::Connector::Interface{}).incarnation = host_.new_incarnation();
    interface->nid = nid;
    interface->tunables = member.settings.tunables;
    interface->traits = port.device->traits();
    interface->device = port.device.get();
    interface->device_index = member.port;
    publish(id);
}

void Interfaces::publish(unsigned id) {
    const Member& member = *members_[id];
    const Port& port = *ports_[member.port];
    lnd::Connector::Interface& interface = *connector_->interfaces[id];
    interface.up = port.state == Port::State::open && port.link_up && !member.leaving;
    for (unsigned shard = 0; shard < postman_.shard_count(); ++shard) {
        postman_.send(shard, lnet::LocalInterface{.nid = interface.nid,
                                                  .id = static_cast<std::uint8_t>(id),
                                                  .up = interface.up,
                                                  .leaving = member.leaving,
                                                  .credits = member.settings.tunables.credits,
                                                  .numa_distance = host_.numa_distance(
                                                      shard, interface.traits.numa_node),
                                                  .seniority = member.seniority});
    }
    if (interface.up) connector_->interface_returned(id);
}

Result<Nid> Interfaces::add(const InterfaceSettings& settings) {
    if (auto valid = validate(settings); !valid) return fail(valid.error());
    const unsigned id = first_vacant(members_);
    const std::optional<unsigned> shared = port_shared_by(settings);
    const unsigned port = shared.value_or(first_vacant(ports_));
    if (id == max_interfaces || port == max_interfaces) {
        return fail(Errc::exhausted,
                    "a node can have at most " + std::to_string(max_interfaces) + " interfaces");
    }
    for (const unsigned other : ids()) {
        const InterfaceSettings& existing = members_[other]->settings;
        if (ulnet::settings::same_interface(settings, existing) ||
            (shared == members_[other]->port && settings.net == existing.net)) {
            return fail(Errc::already_exists,
                        to_string(settings) + " is already one of this node's interfaces");
        }
    }
    if (shared && ports_[port]->state != Port::State::open) {
        return fail(Errc::no_device, "the device of " + to_string(settings) + " is missing");
    }
    if (!shared) {
        ports_[port] = Port{.settings = settings};
        if (auto opened = open(port); !opened) {
            ports_[port].reset();
            return fail(opened.error());
        }
    }
    members_[id] = Member{settings, port, ++added_};
    bind(id);
    return connector_->interfaces[id]->nid;
}

Result<> Interfaces::remove(Nid nid) {
    return find(nid).map([&](unsigned id) {
        members_[id]->leaving = true;
        publish(id);
        connector_->close_interface(id, Errc::interface_down, true);
        host_.wake_management();
    });
}

bool Interfaces::removing() const {
    const std::vector<unsigned> staying = ids();
    for (unsigned index = 0; index < max_interfaces; ++index) {
        const bool unused_port = ports_[index] && std::ranges::none_of(staying, [&](unsigned id) {
                                     return members_[id]->port == index;
                                 });
        if (unused_port || (members_[index] && members_[index]->leaving)) return true;
    }
    return false;
}

Result<> Interfaces::set_tunables(Nid nid, const Tunables& tunables) {
    const auto id = find(nid);
    if (!id) return fail(id.error());
    InterfaceSettings changed = members_[*id]->settings;
    const Tunables before = std::exchange(changed.tunables, tunables);
    if (auto valid = validate(changed); !valid) return valid;
    if (before.service != tunables.service || before.driver != tunables.driver ||
        before.domain != tunables.domain) {
        return fail(Errc::invalid_argument,
                    "service, driver and domain cannot change while an interface is up; delete it "
                    "and add it again");
    }
    Port& port = *ports_[members_[*id]->port];
    members_[*id]->settings = changed;
    connector_->interfaces[*id]->tunables = port.settings.tunables = tunables;
    if (port.device) port.device->set_tunables(tunables);
    if (before.credits != tunables.credits) publish(*id);
    return {};
}

Result<unsigned> Interfaces::register_memory(std::span<std::byte> bytes) {
    if (bytes.empty()) return fail(Errc::invalid_argument, "the memory to register is empty");
    // A transfer could pick either registration, and would break when that one was released.
    for (unsigned other = 0; other < regions_.limit(); ++other) {
        const std::span<std::byte> taken = regions_.bytes(other);
        const std::less<> before;
        if (!taken.empty() && before(taken.data(), bytes.data() + bytes.size()) &&
            before(bytes.data(), taken.data() + taken.size())) {
            return fail(Errc::already_exists,
                        "that memory overlaps a Region or a Buffer, and so is registered already");
        }
    }
    const std::optional<unsigned> region = regions_.vacancy();
    if (!region) {
        return fail(Errc::exhausted, "a node can have at most " +
                                         std::to_string(lnd::Regions::capacity) +
                                         " registered regions; register fewer and larger ones");
    }
    lnd::Regions::Keys& keys = regions_.keys(*region);
    for (unsigned port = 0; port < max_interfaces; ++port) {
        if (!ports_[port] || !ports_[port]->device) continue;
        const auto key = ports_[port]->device->register_memory(bytes);
        if (!key) {
            deregister_from_ports(*region, port);
            return fail(key.error());
        }
        keys[port] = *key;
    }
    regions_.publish(*region, bytes);
    return *region;
}

void Interfaces::deregister_from_ports(unsigned region, unsigned port_limit) {
    for (unsigned port = 0; port < port_limit; ++port) {
        if (ports_[port] && ports_[port]->device)
            ports_[port]->device->deregister_memory(regions_.keys(region)[port]);
    }
}

void Interfaces::deregister_memory(unsigned region) {
    regions_.withdraw(region);
    deregister_from_ports(region, max_interfaces);
}

void Interfaces::on_link_event(unsigned port, Kind kind) {
    Port& changed = *ports_[port];
    if (changed.state != Port::State::open) return;
    if (kind == Kind::removed) {
        changed.state = Port::State::closing;
    } else if (std::exchange(changed.link_up, kind == Kind::link_up) == (kind == Kind::link_up)) {
        return;
    }
    for_each_member(port, [&](unsigned id) {
        log::notice("%s is %s", NidText{connector_->interfaces[id]->nid}.c_str(),
                    kind == Kind::link_up     ? "up"
                    : kind == Kind::link_down ? "down: its link or its address has gone"
                                              : "down: its device has gone");
        // The shards must know before they see connections close, or they would choose it again.
        publish(id);
        if (kind != Kind::link_up) connector_->close_interface(id, Errc::interface_down);
    });
}

/// Takes the port one step towards being removed or reopened. Returns whether there was one.
bool Interfaces::advance(unsigned port, Tick now) {
    Port& subject = *ports_[port];
    bool moved = false, wanted = false, connected = false;
    for_each_member(port, [&](unsigned id) {
        const bool closing = members_[id]->leaving || subject.state == Port::State::closing;
        const bool busy = closing && connector_->has_connections(id);
        connected = connected || busy;
        if (!members_[id]->leaving || busy) {
            wanted = true;
            return;
        }
        connector_->forget_interface(id);
        connector_->interfaces[id].reset();
        members_[id].reset();
        postman_.broadcast(lnet::LocalInterface{.id = static_cast<std::uint8_t>(id)});
        moved = true;
    });

    const Port::State before = subject.state;
    if (subject.state == Port::State::open && !wanted) subject.state = Port::State::closing;
    if (subject.state == Port::State::closing && !connected) {
        subject.state = Port::State::detaching;
        for_each_member(port, [&](unsigned id) { connector_->interfaces[id]->device = nullptr; });
        postman_.broadcast(lnd::Command{.kind = lnd::Command::Kind::detach_device,
                                        .device = static_cast<std::uint8_t>(port)});
    } else if (subject.state == Port::State::detaching && subject.attached_shards == 0) {
        close(port);
    }
    if (subject.state == Port::State::absent && !wanted) {
        ports_[port].reset();
        return true;
    }
    if (subject.state == Port::State::absent && now >= subject.retry_at) {
        subject.retry_at = now + reopen_period;
        if (!open(port)) return moved;
        for_each_member(port, [&](unsigned id) {
            bind(id);
            log::notice("%s is back", NidText{connector_->interfaces[id]->nid}.c_str());
        });
    }
    return moved || subject.state != before;
}

bool Interfaces::step(Tick now) {
    bool busy = false;
    for (unsigned port = 0; port < max_interfaces; ++port) {
        if (!ports_[port]) continue;
        driver::Device* device = ports_[port]->device.get();
        for (unsigned left = events_per_step; device != nullptr && left > 0; --left) {
            driver::DeviceEvent event;
            if (!device->next_event(event)) break;
            busy = true;
            if (event.kind >= Kind::link_down) {
                on_link_event(port, event.kind);
            } else {
                connector_->handle(*device, std::move(event));
            }
        }
        busy = advance(port, now) || busy;
    }
    return busy;
}

Tick Interfaces::next_deadline() const {
    Tick next = Tick::max();
    for (const std::optional<Port>& port : ports_) {
        if (port && port->state == Port::State::absent) next = std::min(next, port->retry_at);
    }
    return next;
}

std::vector<Nid> Interfaces::nids() const {
    std::vector<Nid> nids;
    for (const unsigned id : ids()) nids.push_back(connector_->interfaces[id]->nid);
    return nids;
}

std::vector<InterfaceSettings> Interfaces::settings() const {
    std::vector<InterfaceSettings> all;
    for (const unsigned id : ids()) all.push_back(members_[id]->settings);
    return all;
}

void Interfaces::describe(std::vector<InterfaceStatus>& rows) const {
    for (const unsigned id : ids()) {
        const lnd::Connector::Interface& interface = *connector_->interfaces[id];
        InterfaceStatus& row = rows.emplace_back();
        if (ports_[members_[id]->port]->state == Port::State::open) interface.device->describe(row);
        row.id = static_cast<InterfaceId>(id);
        row.nid = interface.nid;
        row.up = interface.up;
    }
}

}  // namespace ulnet::runtime
