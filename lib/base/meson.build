ulnet_sources += files('error.cpp', 'names.cpp', 'log.cpp', 'ring.cpp')
