# The verbs driver, and the programs over it, on soft-RoCE.

test(
  'guests',
  pytest,
  args: [pytest_args, files('test_guests.py')],
  env: test_env,
  suite: 'rxe',
  timeout: 300,
)
