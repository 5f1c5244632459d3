gtest_dep = dependency('gtest', include_type: 'system')

# Test code compiles much faster unoptimised, and with its headers read once for several files.
# The library under test is still the tuned one.
test_options = ['optimization=0', 'unity=on', 'unity_size=16']

subdir('conformance')
if not get_option('tests')
  subdir_done()
endif

gmock_dep = dependency('gmock', include_type: 'system')
rapidcheck_dep = cpp.find_library('rapidcheck', has_headers: 'rapidcheck.h')

# All that a GoogleTest program needs, with a main() that starts EAL. Headers shared between
# suites are included by their path from this directory.
test_main_dep = declare_dependency(
  dependencies: [ulnet_internal_dep, gtest_dep],
  include_directories: include_directories('.'),
  link_with: static_library(
    'test_main',
    'support/gtest_main.cpp',
    dependencies: [dpdk_dep, gtest_dep],
    override_options: test_options,
  ),
)

# An end-to-end test is
#   test(NAME, pytest, args: [pytest_args, files(...)], env: test_env, depends: programs, ...)
pytest = find_program('pytest-3', 'pytest')
pytest_args = ['-q', '-rpfEsxX', '-p', 'no:cacheprovider']  # CI counts the cases that -r lists.
test_env = {
  'ULNET_BUILD_DIR': meson.project_build_root(),
  'ULNET_SOURCE_DIR': meson.project_source_root(),
  'PYTHONPATH': meson.current_source_dir() / 'support',
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTEST_DISABLE_PLUGIN_AUTOLOAD': '1',
}

run_on_rxe = find_program('rxe/run-on-rxe')
rxe_guests = find_program('rxe/guests')

test(
  'checks',
  pytest,
  args: [pytest_args, files('linters/test_checks.py')],
  env: test_env,
  suite: 'ci',
)

subdir('bench')
subdir('unit')
subdir('sim')
subdir('shm')
subdir('node')
subdir('soak')
subdir('install')
subdir('rxe')
subdir('testlnd')
subdir('mlx5')
subdir('replay')
subdir('interop')
subdir('fuzz')
