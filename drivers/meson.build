subdir('shm')
subdir('rdmacm')
subdir('verbs')
subdir('mlx5')
