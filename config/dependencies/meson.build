# Third-party headers are system headers, which keeps their warnings out of ours.
threads_dep = dependency('threads')
fmt_dep = dependency('fmt', include_type: 'system')
cli11_dep = dependency('CLI11', include_type: 'system')
yaml_dep = dependency('yaml-0.1', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')
hwloc_dep = dependency('hwloc', include_type: 'system')
ibverbs_dep = dependency('libibverbs', include_type: 'system')
rdmacm_dep = dependency('librdmacm', include_type: 'system')
mlx5_dep = dependency('libmlx5', include_type: 'system')
pmix_dep = dependency('pmix', include_type: 'system', required: get_option('pmix'))

# These are headers alone, on the default path, and have no pkg-config file.
cpp.has_header('tl/expected.hpp', required: true)
expected_dep = declare_dependency()
cpp.has_header('boost/version.hpp', required: true)
boost_dep = declare_dependency(
  # Its lists check themselves on every message, which only the sanitizers' build can afford.
  compile_args: get_option('b_sanitize') == 'none' ? ['-DBOOST_DISABLE_ASSERTS'] : [],
)

libdpdk = dependency('libdpdk', version: '>=22.11', include_type: 'system')
if get_option('b_sanitize') == 'thread'
  # ThreadSanitizer understands the rings' ordering only in their C11 form.
  add_project_arguments('-DRTE_USE_C11_MEM_MODEL', language: 'cpp')
endif

# The programs link DPDK statically, because a shared EAL loads every installed driver as it starts.
dpdk_libdir = libdpdk.get_variable('libdir')
dpdk_components = ['cmdline', 'hash', 'rcu', 'net', 'mbuf', 'mempool', 'ring', 'eal']
dpdk_components += ['telemetry', 'kvargs']
if libdpdk.version().version_compare('>=25.11')
  dpdk_components += 'argparse'
endif
if libdpdk.version().version_compare('>=23.11')
  dpdk_components += 'log'
endif
dpdk_libraries = []
foreach component : dpdk_components
  dpdk_libraries += cpp.find_library('rte_' + component, dirs: dpdk_libdir, static: true)
endforeach
# EAL uses each of these if it was there when DPDK was built.
foreach name : ['numa', 'libbsd']
  dpdk_libraries += dependency(name, include_type: 'system', required: false)
endforeach

dpdk_dep = declare_dependency(
  dependencies: [
    libdpdk.partial_dependency(compile_args: true, includes: true),
    dpdk_libraries,
    threads_dep,
  ],
)

# The ring mempool driver registers itself from a constructor, and has no symbol to ask for it by.
# --whole-archive would register it again each time that a link names it, so it is given one.
dpdk_driver = custom_target(
  command: [
    cpp.cmd_array(),
    ['-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--defsym,ulnet_mempool_ring=0'],
    '-Wl,--whole-archive,@0@/librte_mempool_ring.a,--no-whole-archive'.format(dpdk_libdir),
  ],
  output: 'mempool_ring.o',
)
dpdk_driver_args = ['-Wl,--undefined=ulnet_mempool_ring']
