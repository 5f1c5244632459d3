# A real node against recorded kernels.

replay_test = executable(
  'replay_test',
  ['player.cpp', 'replay_test.cpp', 'transcript.cpp'],
  dependencies: rig_dep,
  override_options: test_options,
)
test('replay', replay_test, env: test_env, suite: 'shm', timeout: 120)
