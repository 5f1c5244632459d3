# Real nodes on shm, through the public API. EAL is theirs to start, so test_main_dep is no use.

node_rig_dep = declare_dependency(
  dependencies: [ulnet_internal_dep, gtest_dep],
  include_directories: include_directories('..'),
  link_with: static_library(
    'node_rig',
    'rig.cpp',
    dependencies: gtest_dep,
    include_directories: [public_includes, include_directories('..')],
    override_options: test_options,
  ),
)

node_test = executable(
  'node_test',
  ['api_test.cpp', 'ending_test.cpp', 'placement_test.cpp', 'shards_test.cpp'],
  dependencies: [node_rig_dep, dependency('gtest_main', include_type: 'system')],
  override_options: test_options,
)
test('node', node_test, suite: 'shm', timeout: 300)

embed_test = executable(
  'embed_test',
  'embed_test.cpp',
  dependencies: node_rig_dep,
  override_options: test_options,
)
test('embedding', embed_test, suite: 'shm', timeout: 300)

test(
  'examples',
  pytest,
  args: [pytest_args, files('test_examples.py')],
  depends: examples,
  env: test_env,
  suite: 'shm',
  timeout: 300,
)
