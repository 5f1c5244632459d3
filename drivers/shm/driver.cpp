#include "shm/driver.hpp"

#include "shm/device.hpp"

namespace ulnet::driver::shm {
namespace {

class ShmDriver final : public Driver {
public:
    std::string_view name() const override { return "shm"; }
    int preference(const InterfaceSettings& interface) const override {
        return interface.net.type() == NetType::shm ? 1 : 0;
    }
    Result<std::unique_ptr<Device>> open(const DeviceRequest& request) override {
        return ShmDevice::open(request);
    }
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<ShmDriver>(); }

}  // namespace ulnet::driver::shm
