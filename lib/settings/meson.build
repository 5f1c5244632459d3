ulnet_sources += files(
  'config.cpp',
  'export.cpp',
  'files.cpp',
  'interface_spec.cpp',
  'model.cpp',
  'read_modprobe.cpp',
  'read_nets.cpp',
  'read_peers.cpp',
  'read_sections.cpp',
  'tunables.cpp',
  'validate.cpp',
  'yaml.cpp',
  'yaml_parser.cpp',
)
ulnet_deps += yaml_dep
