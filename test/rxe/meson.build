# The verbs driver, and the programs over it, on soft-RoCE.

test(
  'guests',
  pytest,
  args: [pytest_args, files('test_guests.py')],
  env: test_env,
  suite: 'rxe',
  timeout: 300,
)

test(
  'conformance',
  run_on_rxe,
  args: [
    '-1',
    '-t400',
    'sh',
    '-c',
    'exec "$0" $ULNET_RXE_ADDRESS_A@o2ib,service=9871 $ULNET_RXE_ADDRESS_B@o2ib,service=9872',
    ulnet_conformance,
  ],
  suite: 'rxe',
  timeout: 420,
)

# The rest change the network or the devices, so they always have a guest of their own.
guest_dep = declare_dependency(
  link_args: ['-Wl,--wrap=ibv_create_qp,--wrap=ibv_create_cq'],
  link_whole: static_library(
    'rxe_guest',
    ['guest.cpp', 'with_windows.cpp'],
    dependencies: rig_headers,
    include_directories: rig_includes,
    override_options: test_options,
  ),
)

rxe_driver_test = executable(
  'rxe_driver_test',
  ['../conformance/main.cpp', 'datapath_test.cpp', 'device_test.cpp', 'opening_test.cpp'],
  dependencies: [conformance_dep, guest_dep],
  override_options: test_options,
)

# Soft-RoCE does not check a window's bounds, which is why the driver does without them there.
foreach name, run : {
  'driver': ['verbs', 'Opening.*:Tuning.*:Datapath.*:Registrations.*:Devices.*'],
  'windows': ['verbs-windows', 'Writes.*:Closing.*:Datapath.*:*.Case22*-*OutOfBounds*'],
}
  command = '@0@ --gtest_filter=@2@ 192.0.2.1@o2ib,driver=@1@ 192.0.2.2@o2ib,driver=@1@'
  test(
    name,
    rxe_guests,
    args: ['-t400', command.format(rxe_driver_test.full_path(), run[0], run[1])],
    depends: rxe_driver_test,
    suite: 'rxe',
    timeout: 420,
  )
endforeach

rxe_node_test = executable(
  'rxe_node_test',
  ['node_test.cpp', 'station.cpp'],
  dependencies: [rig_dep, guest_dep],
  override_options: test_options,
)
test(
  'nodes',
  rxe_guests,
  args: [
    '-t600',
    '@0@ --gtest_filter=-Unprivileged.* && @0@ --gtest_filter=Unprivileged.*'.format(
      rxe_node_test.full_path(),
    ),
  ],
  depends: rxe_node_test,
  suite: 'rxe',
  timeout: 620,
)

test(
  'selftest',
  pytest,
  args: [pytest_args, files('test_selftest.py')],
  env: test_env,
  depends: programs,
  suite: 'rxe',
  timeout: 620,
)

perf_command = [pytest.full_path()] + pytest_args + [meson.current_source_dir() / 'test_perf.py']
test(
  'perf',
  rxe_guests,
  args: ['-t900', '\'@0@\''.format('\' \''.join(perf_command))],
  depends: programs,
  env: test_env,
  suite: 'rxe',
  timeout: 920,
)
