// A list, because a static link would leave out a driver that only registered itself.

#include "driver/builtin.hpp"
#include "mlx5/driver.hpp"
#include "shm/driver.hpp"
#include "verbs/driver.hpp"

namespace ulnet::driver {

std::vector<std::unique_ptr<Driver>> builtin_drivers() {
    std::vector<std::unique_ptr<Driver>> drivers;
    drivers.push_back(shm::make_driver());
    drivers.push_back(verbs::make_driver());
    drivers.push_back(mlx5::make_driver());
    return drivers;
}

}  // namespace ulnet::driver
