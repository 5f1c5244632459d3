// If the self-check were itself wrong, no real adapter would ever get the mlx5 driver. So it also
// runs where no part is the model's: over the verbs transport, on soft-RoCE.

#include <gtest/gtest.h>

#include <cstdlib>

#include "conformance/rig.hpp"
#include "mlx5/self_check.hpp"
#include "rdmacm/open.hpp"
#include "verbs/transport.hpp"

namespace ulnet::driver {
namespace {

class Mlx5OnSoftRoce : public testing::Test {
protected:
    DeviceRequest request(const std::string& arguments = "") const {
        const char* address = std::getenv("ULNET_RXE_ADDRESS_A");
        if (address == nullptr) throw std::runtime_error{"run this under test/rxe/run-on-rxe"};
        return {conformance::must(parse_interface(address + ("@o2ib,service=19870" + arguments))),
                1, heap_.get()};
    }

private:
    std::unique_ptr<SharedHeap> heap_ = conformance::must(SharedHeap::create(16 << 20));
};

TEST_F(Mlx5OnSoftRoce, TheSelfCheckPassesOverVerbs) {
    rdmacm::Backend backend = rdmacm::backend_of<verbs::Transport>();
    backend.windows = rdmacm::Windows::if_present;
    backend.check = [](rdmacm::Adapter& adapter) {
        return mlx5::SelfCheck<verbs::Transport>{adapter}.run();
    };
    const auto device = rdmacm::open(request(), backend);
    EXPECT_TRUE(device) << device.error().message;
}

TEST_F(Mlx5OnSoftRoce, AnotherKindOfDeviceGetsVerbsWithoutAWord) {
    testing::internal::CaptureStderr();
    const auto device = open_device(request());
    EXPECT_EQ(testing::internal::GetCapturedStderr().find("mlx5"), std::string::npos);
    InterfaceStatus status{};
    device.value()->describe(status);
    EXPECT_EQ(status.driver, "verbs");
}

TEST_F(Mlx5OnSoftRoce, NamingMlx5ForAnotherKindOfDeviceIsAnError) {
    const auto device = open_device(request(",driver=mlx5"));
    ASSERT_FALSE(device);
    EXPECT_TRUE(device.error().message.ends_with(" is not an mlx5 device"))
        << device.error().message;
}

}  // namespace
}  // namespace ulnet::driver
