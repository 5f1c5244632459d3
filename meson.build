project(
  'ulnet',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=3'],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-DULNET_VERSION="@0@"'.format(meson.project_version()),
  # Designated initialisers leave fields at their defaults on purpose.
  '-Wno-missing-field-initializers',
  language: 'cpp',
)
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  # It reports overlapping copies inside std::string's operator+ that cannot happen.
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

subdir('config/dependencies')

# Each directory under lib/ and drivers/ appends to these.
ulnet_sources = []
ulnet_deps = [dpdk_dep, expected_dep, fmt_dep, boost_dep, threads_dep]
subdir('lib')
subdir('drivers')

public_includes = include_directories('lib/include')
internal_includes = include_directories('lib/include', 'lib', 'drivers')

# One set of objects makes both libraries.
ulnet_libraries = both_libraries(
  'ulnet',
  ulnet_sources,
  cpp_args: '-fno-semantic-interposition',
  dependencies: ulnet_deps,
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: internal_includes,
  link_args: [dpdk_driver_args, '-Wl,--exclude-libs,ALL'],
  version: meson.project_version(),
  install: true,
)
ulnet_dep = declare_dependency(
  dependencies: [expected_dep, threads_dep],
  include_directories: public_includes,
  link_args: dpdk_driver_args,
  link_with: ulnet_libraries.get_static_lib(),
)
ulnet_internal_dep = declare_dependency(
  dependencies: [ulnet_dep, ulnet_deps],
  include_directories: internal_includes,
)
meson.override_dependency('ulnet', ulnet_dep)

# The programs are declared here, so that they are built at the top of the build directory.
subdir('apps')
ulnet_perf = executable('ulnet-perf', perf_sources, dependencies: perf_deps, install: true)
import('fs').copyfile('apps/perf/ulnet-perf-plot', install: true, install_dir: get_option('bindir'))
programs = [ulnet_perf]
if testlnd_sources.length() > 0
  ulnet_testlnd = executable(
    'ulnet-testlnd',
    testlnd_sources,
    dependencies: testlnd_deps,
    install: true,
  )
  programs += ulnet_testlnd
endif

if get_option('tests') and not meson.is_subproject()
  subdir('test')
endif
