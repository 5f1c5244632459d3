ulnet_sources += files(
  'api.cpp',
  'directory.cpp',
  'exchange.cpp',
  'interfaces.cpp',
  'management.cpp',
  'pools.cpp',
  'shard_core.cpp',
  'survey.cpp',
)
ulnet_deps += hwloc_dep
subdir('eal')
