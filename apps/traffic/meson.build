# The traffic engines of both programs. Headers are included as "traffic/x.hpp".
traffic_sources = files('engine.cpp', 'histogram.cpp', 'traffic.cpp')

traffic_dep = declare_dependency(
  dependencies: app_common_dep,
  link_with: static_library('traffic', traffic_sources, dependencies: app_common_dep),
)
