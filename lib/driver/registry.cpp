#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <ulnet/driver.hpp>

#include "base/log.hpp"
#include "driver/builtin.hpp"

namespace ulnet::driver {
namespace {

/// Drivers are never removed, so a pointer to one can be used without the lock.
class Registry {
public:
    Result<> add(std::unique_ptr<Driver> driver) {
        if (!driver || driver->name().empty()) {
            return fail(Errc::invalid_argument, "a driver to register must exist and have a name");
        }
        const std::lock_guard guard{mutex_};
        if (find(driver->name()) != nullptr) {
            return fail(Errc::already_exists,
                        fmt::format("there is already a driver named '{}'", driver->name()));
        }
        drivers_.push_back(std::move(driver));
        return {};
    }

    /// At least one, the best first.
    Result<std::vector<Driver*>> candidates(const InterfaceSettings& interface) {
        const std::lock_guard guard{mutex_};
        if (const std::string& name = interface.tunables.driver; !name.empty()) {
            if (Driver* driver = find(name)) return std::vector<Driver*>{driver};
            return fail(Errc::not_found, fmt::format("there is no driver named '{}'; the drivers "
                                                     "are: {}",
                                                     name, names()));
        }
        std::vector<Driver*> suited;
        for (const auto& driver : drivers_) {
            if (driver->preference(interface) > 0) suited.push_back(driver.get());
        }
        if (suited.empty()) {
            return fail(
                Errc::unsupported,
                fmt::format("no driver serves this kind of network; the drivers are: {}", names()));
        }
        std::stable_sort(suited.begin(), suited.end(), [&](const Driver* a, const Driver* b) {
            return a->preference(interface) > b->preference(interface);
        });
        return suited;
    }

private:
    Driver* find(std::string_view name) const {
        const auto found = std::find_if(drivers_.begin(), drivers_.end(),
                                        [&](const auto& driver) { return driver->name() == name; });
        return found == drivers_.end() ? nullptr : found->get();
    }

    std::string names() const {
        std::string text;
        for (const auto& driver : drivers_) {
            text.append(text.empty() ? "" : ", ").append(driver->name());
        }
        return text;
    }

    std::mutex mutex_;
    std::vector<std::unique_ptr<Driver>> drivers_ = builtin_drivers();
};

Registry& registry() {
    static Registry instance;
    return instance;
}

}  // namespace

Result<> register_driver(std::unique_ptr<Driver> driver) {
    return registry().add(std::move(driver));
}

Result<std::unique_ptr<Device>> open_device(const DeviceRequest& request) {
    const auto candidates = registry().candidates(request.interface);
    if (!candidates) return fail(candidates.error());

    std::string declined;
    for (Driver* driver : *candidates) {
        auto device = driver->open(request);
        if (device && !declined.empty()) {
            log::notice("using the %s driver (%s)", std::string{driver->name()}.c_str(),
                        declined.c_str());
        }
        if (device || device.error().code != Errc::unsupported) return device;
        declined += fmt::format("{}{}: {}", declined.empty() ? "" : "; ", driver->name(),
                                device.error().message);
    }
    return fail(Errc::unsupported, declined);
}

int numa_node_of(const InterfaceSettings& interface) {
    const auto candidates = registry().candidates(interface);
    return candidates ? candidates->front()->numa_node(interface) : -1;
}

}  // namespace ulnet::driver
