ulnet_sources += files('registry.cpp', 'shared_heap.cpp', 'shared_memory.cpp')
