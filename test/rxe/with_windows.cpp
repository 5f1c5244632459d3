// Adds `driver=verbs-windows`, which uses the memory windows that the verbs driver distrusts on
// soft-RoCE. It is how the path that hardware takes meets a real kernel.

#include "rdmacm/open.hpp"
#include "verbs/transport.hpp"

namespace ulnet::driver {
namespace {

class WithWindows final : public Driver {
public:
    std::string_view name() const override { return "verbs-windows"; }
    int preference(const InterfaceSettings& /*interface*/) const override { return 0; }
    Result<std::unique_ptr<Device>> open(const DeviceRequest& request) override {
        rdmacm::Backend backend = rdmacm::backend_of<verbs::Transport>();
        backend.windows = rdmacm::Windows::if_present;
        return rdmacm::open(request, backend);
    }
};

[[maybe_unused]] const bool registered =
    register_driver(std::make_unique<WithWindows>()).has_value();

}  // namespace
}  // namespace ulnet::driver
