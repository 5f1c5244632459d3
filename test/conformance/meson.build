# One suite for every driver: ulnet-conformance SPEC_A SPEC_B.

# Two devices stepped by hand, for a driver's own tests too.
rig_includes = include_directories('..')
# Without the link arguments, which a program would otherwise be given once for each library.
rig_headers = [ulnet_internal_dep.partial_dependency(compile_args: true, includes: true), gtest_dep]
rig_dep = declare_dependency(
  dependencies: [ulnet_internal_dep, gtest_dep],
  include_directories: rig_includes,
  link_with: static_library(
    'conformance_rig',
    'rig.cpp',
    dependencies: rig_headers,
    include_directories: rig_includes,
    override_options: test_options,
  ),
)

# A program with this dependency calls ulnet::conformance::run.
conformance_dep = declare_dependency(
  dependencies: rig_dep,
  link_whole: static_library(
    'conformance',
    ['bulk_test.cpp', 'connection_test.cpp', 'frame_test.cpp', 'run.cpp'],
    dependencies: rig_headers,
    include_directories: rig_includes,
    override_options: test_options,
  ),
)

ulnet_conformance = executable('ulnet-conformance', 'main.cpp', dependencies: conformance_dep)
