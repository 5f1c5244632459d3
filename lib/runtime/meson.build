ulnet_sources += files()
ulnet_deps += hwloc_dep
