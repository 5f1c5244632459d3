ulnet_sources += files('driver.cpp', 'transport.cpp')
