# The shm driver, and the programs over it.

# The domain keeps simultaneous runs apart.
test(
  'conformance',
  find_program('sh'),
  args: ['-c', 'exec "$0" "1@shm,domain=test$$" "2@shm,domain=test$$"', ulnet_conformance],
  suite: 'shm',
  timeout: 120,
)
