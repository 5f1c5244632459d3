ulnet_sources += files()
ulnet_deps += [rdmacm_dep, ibverbs_dep]
