ulnet_sources += files('builtin.cpp')

subdir('shm')
subdir('rdmacm')
subdir('verbs')
subdir('mlx5')
