# The shm driver, and the programs over it.
