# One suite for every driver: ulnet-conformance SPEC_A SPEC_B.

# Two devices stepped by hand, for a driver's own tests too.
rig_includes = include_directories('..')
rig_headers = [ulnet_internal_dep.partial_dependency(compile_args: true, includes: true), gtest_dep]
rig_library = static_library(
  'conformance_rig',
  'rig.cpp',
  dependencies: rig_headers,
  include_directories: rig_includes,
  override_options: test_options,
)
rig_dep = declare_dependency(
  dependencies: [ulnet_internal_dep, gtest_dep],
  include_directories: rig_includes,
  link_with: rig_library,
)

conformance_library = static_library(
  'ulnet-conformance',
  ['bulk_test.cpp', 'connection_test.cpp', 'frame_test.cpp', 'run.cpp'],
  dependencies: rig_headers,
  include_directories: rig_includes,
  objects: rig_library.extract_all_objects(recursive: false),
  override_options: test_options,
  install: true,
)
# A program with this dependency calls ulnet::conformance::run.
conformance_dep = declare_dependency(
  dependencies: [ulnet_internal_dep, gtest_dep],
  include_directories: rig_includes,
  link_whole: conformance_library,
)
# The rig makes a buffer heap, which the shared library does not export.
pkgconfig.generate(
  name: 'ulnet-conformance',
  description: 'The tests that every ulnet driver must pass',
  libraries: '-Wl,--whole-archive,${libdir}/libulnet-conformance.a,--no-whole-archive',
  requires: ['ulnet-static', 'gtest'],
)

ulnet_conformance = executable('ulnet-conformance', 'main.cpp', dependencies: conformance_dep)
