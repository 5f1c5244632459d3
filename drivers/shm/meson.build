ulnet_sources += files(
  'channel.cpp',
  'device.cpp',
  'driver.cpp',
  'lane.cpp',
  'peer_maps.cpp',
  'queue.cpp',
  'socket.cpp',
)
