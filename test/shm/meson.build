# The shm driver, and the programs over it.

# The domain keeps simultaneous runs apart.
test(
  'conformance',
  find_program('sh'),
  args: ['-c', 'exec "$0" "1@shm,domain=test$$" "2@shm,domain=test$$"', ulnet_conformance],
  suite: 'shm',
  timeout: 120,
)

shm_failure_test = executable(
  'failure_test',
  'failure_test.cpp',
  dependencies: rig_dep,
  override_options: test_options,
)
test('failures', shm_failure_test, suite: 'shm', timeout: 120)
