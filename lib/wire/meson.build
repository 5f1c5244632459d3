ulnet_sources += files('address.cpp', 'message.cpp', 'nid.cpp', 'ping_info.cpp', 'print.cpp', 'text.cpp')
