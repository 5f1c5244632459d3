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

shm_selftest_test = executable(
  'selftest_test',
  'selftest_test.cpp',
  dependencies: [ulnet_internal_dep, dependency('gtest_main', include_type: 'system')],
  include_directories: include_directories('..'),
  override_options: test_options,
)
test('selftest', shm_selftest_test, env: test_env, suite: 'shm', timeout: 300)

test(
  'selftest_modes',
  pytest,
  args: [pytest_args, files('test_selftest_modes.py')],
  env: test_env,
  depends: programs,
  suite: 'shm',
  timeout: 300,
)

perf_tests = {'perf_traffic': programs, 'perf_tool': [programs, ulnet_perf_plot]}
if pmix_dep.found()
  perf_tests += {'perf_cluster': programs}
endif
# Valgrind cannot run a sanitizer's runtime.
if get_option('b_sanitize') == 'none'
  perf_tests += {'datapath_costs': bench_programs['steady']}
endif
foreach name, needed : perf_tests
  test(
    name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    depends: needed,
    env: test_env + {'PYTHONPATH': test_env['PYTHONPATH'] + ':' + bench_directory},
    suite: 'shm',
    timeout: 600,
  )
endforeach
