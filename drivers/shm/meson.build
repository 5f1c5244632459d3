ulnet_sources += files(
  'channel.cpp',
  'device.cpp',
  'driver.cpp',
  'lane.cpp',
  'own_socket.cpp',
  'peer_maps.cpp',
  'queue.cpp',
  'socket.cpp',
)
