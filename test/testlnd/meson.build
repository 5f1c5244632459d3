# ulnet-testlnd, from the outside.

test(
  'testlnd',
  pytest,
  args: [
    pytest_args,
    files(
      'test_arguments.py',
      'test_configuring.py',
      'test_guide.py',
      'test_lab.py',
      'test_looking.py',
      'test_program.py',
      'test_terminal.py',
      'test_traffic.py',
    ),
  ],
  depends: programs,
  env: test_env,
  suite: 'shm',
  timeout: 600,
)

test(
  'testlnd',
  run_on_rxe,
  args: ['-t', '240', files('on-rxe'), ulnet_testlnd],
  suite: 'rxe',
  timeout: 300,
)
