ulnet_sources += files('driver.cpp', 'loopback.cpp', 'transport.cpp')
ulnet_deps += mlx5_dep
