# The real LND, LNet, shards and management, on a simulated driver and clock.

sim_includes = include_directories('..')
sim_headers = ulnet_internal_dep.partial_dependency(compile_args: true, includes: true)

# The world runs far more than it is compiled, so it is optimised a little.
sim_world_dep = declare_dependency(
  dependencies: ulnet_internal_dep,
  include_directories: sim_includes,
  link_with: static_library(
    'sim_world',
    'world/audit.cpp',
    'world/device.cpp',
    'world/fabric.cpp',
    'world/handshake.cpp',
    'world/lane.cpp',
    'world/node.cpp',
    'world/pattern.cpp',
    'world/raw_peer.cpp',
    'world/transit.cpp',
    'world/world.cpp',
    dependencies: sim_headers,
    include_directories: sim_includes,
    override_options: 'optimization=1',
  ),
)

# For a GoogleTest program on fixture.hpp.
sim_dep = declare_dependency(
  dependencies: [sim_world_dep, test_main_dep],
  link_with: static_library(
    'sim_fixture',
    'fixture.cpp',
    dependencies: [sim_headers, gtest_dep],
    include_directories: sim_includes,
    override_options: test_options,
  ),
)

sim_random = static_library(
  'sim_random',
  ['random/mischief.cpp', 'random/scenario.cpp', 'random/traffic.cpp'],
  dependencies: sim_headers,
  include_directories: sim_includes,
  override_options: 'optimization=1',
)
executable('sim-seeds', 'random/main.cpp', dependencies: sim_world_dep, link_with: sim_random)

sim_connections = executable(
  'sim-connections',
  'connections/flow_test.cpp',
  'connections/handshake_test.cpp',
  'connections/negotiation_test.cpp',
  'connections/safety_test.cpp',
  'connections/world_test.cpp',
  'random/seeds_test.cpp',
  dependencies: sim_dep,
  link_with: sim_random,
  override_options: test_options,
)
test('sim-connections', sim_connections, protocol: 'gtest', suite: 'sim', timeout: 300)
benchmark('sim-scale', executable('sim-scale', 'scale_bench.cpp', dependencies: sim_world_dep))

subdir('lnet')
