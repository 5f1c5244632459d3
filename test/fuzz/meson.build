# Fuzz targets. Every build replays fixed inputs through them; test/fuzz/run gives them to libFuzzer.

fuzz_targets = files('node.cpp', 'parsers.cpp', 'shm_lane.cpp')

fuzz_replay = executable(
  'replay_test',
  ['replay_test.cpp', fuzz_targets],
  dependencies: [sim_world_dep, gtest_dep],
  override_options: test_options,
)
test('fuzz', fuzz_replay, env: test_env, suite: 'unit', timeout: 120)

# It is compiled in every build, so that the linters see it.
libfuzzer_glue = static_library('libfuzzer_glue', 'libfuzzer.cpp', include_directories: sim_includes)
if '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
  executable(
    'fuzzer',
    fuzz_targets,
    dependencies: sim_world_dep,
    link_args: '-fsanitize=fuzzer',
    link_whole: libfuzzer_glue,
  )
endif
