# Fuzz targets. Every build replays fixed inputs through them; test/fuzz/run gives them to libFuzzer.

fuzz_deps = [ulnet_internal_dep]
fuzz_targets = files('parsers.cpp', 'shm_lane.cpp')
fuzz_includes = include_directories('..')

fuzz_replay = executable(
  'replay_test',
  ['replay_test.cpp', fuzz_targets],
  dependencies: [fuzz_deps, gtest_dep],
  include_directories: fuzz_includes,
  override_options: test_options,
)
test('fuzz', fuzz_replay, env: test_env, suite: 'unit', timeout: 120)

# It is compiled in every build, so that the linters see it.
libfuzzer_glue = static_library('libfuzzer_glue', 'libfuzzer.cpp', include_directories: fuzz_includes)
if '-fsanitize=fuzzer-no-link' in get_option('cpp_args')
  executable(
    'fuzzer',
    fuzz_targets,
    dependencies: fuzz_deps,
    include_directories: fuzz_includes,
    link_args: '-fsanitize=fuzzer',
    link_whole: libfuzzer_glue,
  )
endif
