ulnet_sources += files('table.cpp')
