# The traffic engines of both programs. Headers are included as "traffic/x.hpp".
traffic_sources = files(
  'channel.cpp',
  'client.cpp',
  'engine.cpp',
  'flow.cpp',
  'histogram.cpp',
  'initiators.cpp',
  'ping_mode.cpp',
  'protocol.cpp',
  'responders.cpp',
  'round_trips.cpp',
  'selftest_mode.cpp',
  'server.cpp',
  'session.cpp',
  'slots.cpp',
  'traffic.cpp',
)

traffic_dep = declare_dependency(
  dependencies: app_common_dep,
  link_with: static_library('traffic', traffic_sources, dependencies: app_common_dep),
)
