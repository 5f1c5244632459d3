ulnet_sources += files('log.cpp')
