# Benchmarks, which hold the speed and memory targets.

config_bench = executable('config_bench', 'config_bench.cpp', dependencies: [ulnet_dep, fmt_dep])
benchmark('config', config_bench)

benchmark(
  'request_reply',
  find_program('request_reply.py'),
  depends: [examples, ulnet_perf],
  env: test_env,
  timeout: 300,
)

benchmark(
  'testlnd',
  find_program('testlnd_speed.py'),
  depends: ulnet_testlnd,
  env: test_env,
  timeout: 300,
)

bench_programs = {'reference': executable('bench_reference', 'reference.cpp', dependencies: threads_dep)}
foreach name : ['redelivery', 'scale', 'steady']
  bench_programs += {name: executable('bench_' + name, name + '.cpp', dependencies: ulnet_dep)}
endforeach
bench_directory = meson.current_source_dir()
