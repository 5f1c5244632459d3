subdir('perf')
subdir('testlnd')
subdir('examples')
