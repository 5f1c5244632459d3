perf_sources = files('main.cpp')

# None of this is on the datapath, and CLI11 and nlohmann take long to optimise.
perf_library = static_library(
  'perf',
  files(
    'arguments.cpp',
    'cluster.cpp',
    'commands.cpp',
    'endpoints.cpp',
    pmix_dep.found() ? 'job_pmix.cpp' : 'job_absent.cpp',
    'measure.cpp',
    'options.cpp',
    'outliers.cpp',
    'parcel.cpp',
    'record.cpp',
    'report.cpp',
    'roster.cpp',
  ),
  cpp_args: [
    '-DULNET_DPDK_VERSION="@0@"'.format(libdpdk.version()),
    '-DULNET_COMPILER="@0@ @1@"'.format(cpp.get_id(), cpp.version()),
  ],
  dependencies: [traffic_dep, cli11_dep, json_dep, pmix_dep],
  override_options: ['optimization=0'],
)
perf_deps = [declare_dependency(dependencies: traffic_dep, link_with: perf_library)]
