# One program for each part of the library: name -> sources.
unit_tests = {}
unit_tests += {'eal': files('eal_test.cpp')}
unit_tests += {'driver': files('driver/registry_test.cpp', 'driver/shared_heap_test.cpp')}
unit_tests += {
  'settings': files(
    'settings/config_test.cpp',
    'settings/lnetctl_test.cpp',
    'settings/modprobe_test.cpp',
    'settings/tunables_test.cpp',
  ),
}
unit_tests += {'wire': files('wire/message_test.cpp', 'wire/nid_test.cpp')}
unit_tests += {'selftest': files('selftest_test.cpp')}

foreach name, sources : unit_tests
  program = executable(
    name + '_test',
    sources,
    dependencies: [test_main_dep, gmock_dep, rapidcheck_dep],
    override_options: test_options,
  )
  test(name, program, env: test_env, suite: 'unit', timeout: 120)
endforeach

perf_test = executable(
  'perf_test',
  'perf_test.cpp',
  dependencies: [perf_deps, dependency('gtest_main', include_type: 'system')],
  override_options: test_options,
)
test('perf', perf_test, suite: 'unit')
