# The mlx5 driver, on a model of the adapter.
mlx5_model_dep = declare_dependency(
  dependencies: [mlx5_dep, ibverbs_dep],
  link_whole: static_library(
    'mlx5_model',
    'model/doorbell_watch.cpp',
    'model/kernel.cpp',
    'model/nic.cpp',
    'model/requests.cpp',
    'model/system_calls.cpp',
    cpp_args: '-DULNET_MODEL_SYSFS="@0@"'.format(meson.current_source_dir() / 'model/sysfs'),
    dependencies: [fmt_dep, mlx5_dep],
    include_directories: internal_includes,
    override_options: test_options,
  ),
)

mlx5_test = executable(
  'mlx5_test',
  'differential_test.cpp',
  'model_test.cpp',
  dependencies: [test_main_dep, mlx5_model_dep],
  override_options: test_options,
)
test('mlx5', mlx5_test, env: test_env, suite: 'mlx5', timeout: 120)
