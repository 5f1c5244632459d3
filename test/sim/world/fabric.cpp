#include "sim/world/fabric.hpp"

#include <cstdarg>
#include <cstdio>

#include "sim/world/device.hpp"

namespace ulnet::sim {

void Port::limit(Resource resource, unsigned count) {
    const bool raised = count > std::exchange(limits_[static_cast<unsigned>(resource)], count);
    if (raised && device != nullptr) device->wake_queues();
}

void Port::set_link(bool up) {
    using Kind = driver::DeviceEvent::Kind;
    if (std::exchange(link_up_, up) == up || device == nullptr) return;
    device->raise({.kind = up ? Kind::link_up : Kind::link_down});
}

void Port::set_present(bool present) {
    if (std::exchange(present_, present) && !present && device != nullptr) device->remove();
}

std::vector<Endpoint*> Port::endpoints() const {
    std::vector<Endpoint*> found;
    if (device == nullptr) return found;
    for (Endpoint& endpoint : device->endpoints) found.push_back(&endpoint);
    return found;
}

Fabric::Fabric(std::uint64_t seed) : random{seed} {}
Fabric::~Fabric() = default;

Port& Fabric::port(std::uint32_t address) {
    return ports_.try_emplace(address, *this, address).first->second;
}

Way& Fabric::way(std::uint32_t from, std::uint32_t to) {
    return ways_.try_emplace(std::uint64_t{from} << 32 | to, default_way).first->second;
}

std::vector<Endpoint*> Fabric::connections(Nid local, Nid remote) {
    std::vector<Endpoint*> found = port(local).endpoints();
    std::erase_if(found, [&](const Endpoint* each) {
        return each->remote.address != remote.address() || !each->usable();
    });
    return found;
}

void Fabric::fail(const char* format, ...) {
    if (!failure_.empty()) return;
    std::array<char, 512> text;
    std::va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text.data(), text.size(), format, arguments);
    va_end(arguments);
    failure_ = "at " + std::to_string(std::chrono::duration<double>{now()}.count()) + " s: ";
    failure_ += text.data();
}

Endpoint& Fabric::make_endpoint(SimDevice& device, std::uint32_t remote, bool dialled) {
    return *endpoints_.emplace_back(std::make_unique<Endpoint>(device, port(remote), dialled));
}

void Fabric::record_frame(const Endpoint& from, std::span<const std::byte> frame) {
    digest_ = Random{digest_ + now().count() + frame.size() + from.local.address}.next();
    if (on_frame) on_frame(from, frame);
}

}  // namespace ulnet::sim
