# The mlx5 driver, on a model of the adapter.
mlx5_model_dep = declare_dependency(
  dependencies: [mlx5_dep, ibverbs_dep],
  link_whole: static_library(
    'mlx5_model',
    'model/connection_manager.cpp',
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
  'driver_test.cpp',
  'model_test.cpp',
  'stack_test.cpp',
  dependencies: [test_main_dep, rig_dep, mlx5_model_dep],
  override_options: test_options,
)
test('mlx5', mlx5_test, env: test_env, suite: 'mlx5', timeout: 120)

# The verbs driver works the model through libmlx5, so its passing is what vouches for the model.
conformance_on_model = executable(
  'conformance_on_model',
  'conformance_main.cpp',
  dependencies: [conformance_dep, mlx5_model_dep],
  override_options: test_options,
)
foreach run : [
  ['verbs', 'verbs', '64'],
  ['mlx5', 'mlx5', '64'],
  ['mlx5', 'mlx5', '128'],
  ['mlx5', 'verbs', '64'],
]
  test(
    'conformance of @0@ to @1@ with @2@-byte CQEs'.format(run[0], run[1], run[2]),
    conformance_on_model,
    args: ['127.0.0.1@o2ib,driver=' + run[0], '127.0.0.2@o2ib,driver=' + run[1]],
    env: {'MLX5_CQE_SIZE': run[2]},
    suite: 'mlx5',
    timeout: 120,
  )
endforeach

test(
  'on-hardware',
  pytest,
  args: [pytest_args, files('test_on_hardware.py')],
  depends: conformance_on_model,
  env: test_env,
  suite: 'mlx5',
)

# Optimised, because the callers' loops are counted too.
mlx5_instructions = executable(
  'mlx5_instructions',
  'instructions.cpp',
  'stack_instructions.cpp',
  dependencies: [test_main_dep, rig_dep, mlx5_model_dep],
)
if get_option('optimization') in ['2', '3'] and get_option('b_sanitize') == 'none'
  test(
    'instructions',
    find_program('count-instructions'),
    args: mlx5_instructions,
    suite: 'mlx5',
    timeout: 300,
  )
endif

test(
  'mlx5 self-check',
  run_on_rxe,
  args: [
    '-1',
    executable(
      'mlx5_rxe_test',
      'rxe_test.cpp',
      dependencies: [rig_dep, dependency('gtest_main', include_type: 'system')],
      override_options: test_options,
    ),
  ],
  suite: 'rxe',
  timeout: 300,
)
