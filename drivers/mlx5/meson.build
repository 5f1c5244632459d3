ulnet_sources += files()
ulnet_deps += mlx5_dep
