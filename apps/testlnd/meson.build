testlnd_sources = files()
testlnd_deps = [ulnet_dep, cli11_dep, dpdk_dep, fmt_dep]
