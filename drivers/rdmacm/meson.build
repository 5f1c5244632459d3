ulnet_sources += files(
  'adapter.cpp',
  'channel.cpp',
  'device.cpp',
  'host_address.cpp',
  'lane_core.cpp',
  'listener.cpp',
  'pools.cpp',
  'queue_core.cpp',
)
ulnet_deps += [rdmacm_dep, ibverbs_dep]
