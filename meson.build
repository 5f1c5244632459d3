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
# Without it, a prefetch for writing is compiled as one for reading. Older CPUs ignore it.
add_project_arguments(cpp.get_supported_arguments('-mprfchw'), language: 'cpp')
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  # It reports overlapping copies inside std::string's operator+ that cannot happen.
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

subdir('config/dependencies')

# Each directory under lib/ and drivers/ appends to these.
ulnet_sources = []
ulnet_deps = [expected_dep, fmt_dep, boost_dep, threads_dep]
subdir('lib')
subdir('drivers')

public_includes = include_directories('lib/include')
internal_includes = include_directories('lib/include', 'lib', 'drivers')

# The shared library uses the shared DPDK, so that it has the same EAL as its application.
export_map = meson.current_source_dir() / 'config/exports.map'
version_parts = meson.project_version().split('.')
ulnet_shared = shared_library(
  'ulnet',
  ulnet_sources,
  cpp_args: '-fno-semantic-interposition',
  dependencies: [libdpdk, ulnet_deps],
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: internal_includes,
  link_args: '-Wl,--version-script,' + export_map,
  link_depends: export_map,
  # Until 1.0, a minor release may change the ABI.
  soversion: version_parts[0] + '.' + version_parts[1],
  version: meson.project_version(),
  install: true,
)
ulnet_static = static_library(
  'ulnet',
  dpdk_driver,
  objects: ulnet_shared.extract_all_objects(recursive: false),
  dependencies: [dpdk_dep, ulnet_deps],
  pic: true,
  install: true,
)

# The static library, with no more of DPDK than it needs.
ulnet_dep = declare_dependency(
  dependencies: [expected_dep, threads_dep],
  include_directories: public_includes,
  link_args: dpdk_driver_args,
  link_with: ulnet_static,
  version: meson.project_version(),
)
ulnet_internal_dep = declare_dependency(
  dependencies: [ulnet_dep, dpdk_dep, ulnet_deps],
  include_directories: internal_includes,
)
ulnet_shared_dep = declare_dependency(
  dependencies: [expected_dep, threads_dep],
  include_directories: public_includes,
  link_with: ulnet_shared,
  version: meson.project_version(),
)
meson.override_dependency('ulnet', ulnet_shared_dep, static: false)
meson.override_dependency('ulnet', ulnet_dep, static: true)

# The libraries are named as text, or the files would put DPDK's compiler flags on every user.
pkgconfig = import('pkgconfig')
pkgconfig.generate(
  name: 'ulnet',
  description: 'LNet over RDMA in user space',
  libraries: ['-L${libdir}', '-lulnet', threads_dep],
)
pkgconfig.generate(
  name: 'ulnet-static',
  description: 'ulnet as a static library. DPDK is static too if pkg-config is given --static',
  libraries: ['-L${libdir}', '-l:libulnet.a', libdpdk, ulnet_deps],
)

if meson.is_subproject()
  subdir_done()
endif

# The programs are declared here, so that they are built at the top of the build directory.
subdir('apps')
ulnet_perf = executable('ulnet-perf', perf_sources, dependencies: perf_deps, install: true)
ulnet_perf_plot = import('fs').copyfile(
  'apps/perf/ulnet-perf-plot',
  install: true,
  install_dir: get_option('bindir'),
)
ulnet_testlnd = executable(
  'ulnet-testlnd',
  testlnd_sources,
  dependencies: testlnd_deps,
  install: true,
)
programs = [ulnet_perf, ulnet_testlnd]

help2man = find_program('help2man')
foreach program : programs
  custom_target(
    command: [help2man, '--no-info', '--include', '@INPUT@', '--output', '@OUTPUT@', program],
    input: 'doc/man' / program.name() + '.h2m',
    output: program.name() + '.1',
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endforeach

if get_option('tests') or get_option('conformance')
  subdir('test')
endif
