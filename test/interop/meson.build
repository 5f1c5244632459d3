# ulnet against a kernel's LNet. The suite exists only when Lustre's built modules are given.

interop_console = executable(
  'console',
  'console.cpp',
  dependencies: ulnet_dep,
  build_by_default: get_option('lustre_dir') != '',
)

if get_option('lustre_dir') != ''
  test(
    'interop',
    pytest,
    args: [pytest_args, files('test_import.py', 'test_interop.py')],
    env: test_env + {'LUSTRE_DIR': meson.project_source_root() / get_option('lustre_dir')},
    depends: [programs, interop_console],
    suite: 'interop',
    is_parallel: false,
    timeout: 1800,
  )
endif
