ulnet_sources += files()
