#include "mlx5/driver.hpp"

#include "mlx5/transport.hpp"
#include "rdmacm/open.hpp"

namespace ulnet::driver::mlx5 {
namespace {

class Mlx5Driver final : public Driver {
public:
    std::string_view name() const override { return Transport::name; }
    int preference(const InterfaceSettings& interface) const override {
        if (interface.net.type() != NetType::o2ib) return 0;
        ibv_device* device = rdmacm::device_of(interface);
        return device != nullptr && mlx5dv_is_supported(device) ? 20 : 0;
    }
    int numa_node(const InterfaceSettings& interface) const override {
        return rdmacm::numa_node(interface);
    }
    Result<std::unique_ptr<Device>> open(const DeviceRequest& request) override {
        return rdmacm::open(request, rdmacm::backend_of<Transport>());
    }
};

}  // namespace

std::unique_ptr<Driver> make_driver() { return std::make_unique<Mlx5Driver>(); }

}  // namespace ulnet::driver::mlx5
