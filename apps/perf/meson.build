perf_sources = files()
perf_deps = [ulnet_dep, cli11_dep, fmt_dep, json_dep]
