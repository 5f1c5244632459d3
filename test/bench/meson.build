# Benchmarks, which hold the speed and memory targets.

config_bench = executable('config_bench', 'config_bench.cpp', dependencies: [ulnet_dep, fmt_dep])
benchmark('config', config_bench)
