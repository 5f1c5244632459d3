# What the programs share of their command lines. Headers are included as "common/x.hpp".
app_includes = include_directories('..')
app_common_dep = declare_dependency(
  dependencies: [ulnet_dep, fmt_dep],
  include_directories: app_includes,
  link_with: static_library(
    'app_common',
    files('program.cpp', 'signals.cpp', 'units.cpp'),
    dependencies: [ulnet_dep, cli11_dep, fmt_dep],
    include_directories: app_includes,
    # CLI11 takes far longer to optimise than it ever runs.
    override_options: ['optimization=0'],
  ),
)
