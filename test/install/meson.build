# The tarball is built with this build's compiler and options, so that ccache has its objects.
install_env = test_env + {
  'ULNET_CXX': ' '.join(cpp.cmd_array()),
  'ULNET_OPTIONS': '-Dwerror=@0@'.format(get_option('werror')),
  'ULNET_VERSION': meson.project_version(),
}

foreach name : ['install', 'subproject']
  test(
    name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: install_env,
    is_parallel: false,
    suite: 'install',
    timeout: 1200,
  )
endforeach
