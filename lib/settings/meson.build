ulnet_sources += files()
ulnet_deps += yaml_dep
