#include "verbs/driver.hpp"

#include "rdmacm/open.hpp"
#include "verbs/transport.hpp"

namespace ulnet::driver::verbs {
namespace {

class VerbsDriver final : public Driver {
public:
    std::string_view name() const override { return Transport::name; }
    int preference(const InterfaceSettings& interface) const override {
        return interface.net.type() == NetType::o2ib ? 1 : 0;
    }
    int numa_node(const InterfaceSettings& interface) const override {
        return rdmacm::numa_node(interface);
    }
    Result<std::unique_ptr<Device>> open(const DeviceRequest& request) override {
        return rdmacm::open(request, rdmacm::backend_of<Transport>());
    }
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<VerbsDriver>(); }

}  // namespace ulnet::driver::verbs
