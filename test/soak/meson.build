# The soak itself is a command, outside CI: test/soak/soak.

soak_peer = executable('soak-peer', 'peer.cpp', dependencies: ulnet_dep)

# Not in the shm suite, because AddressSanitizer holds on to freed memory.
test(
  'churn',
  pytest,
  args: [pytest_args, files('test_churn.py')],
  depends: soak_peer,
  env: test_env,
  is_parallel: false,
  suite: 'soak',
  timeout: 600,
)
