ulnet_sources += files('interface_spec.cpp', 'tunables.cpp', 'validate.cpp')
ulnet_deps += yaml_dep
