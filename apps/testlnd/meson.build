# ulnet-testlnd. Headers are included as "testlnd/x.hpp".

# Only the printing of tables runs for long enough to repay the optimiser's time.
testlnd_sources = files('output.cpp')
testlnd_shell = static_library(
  'testlnd_shell',
  files(
    'commands.cpp',
    'completion.cpp',
    'config_commands.cpp',
    'generator.cpp',
    'held_log.cpp',
    'help.cpp',
    'lab_commands.cpp',
    'main.cpp',
    'options.cpp',
    'peer_commands.cpp',
    'placeholders.cpp',
    'prompt.cpp',
    'reconfigure.cpp',
    'script.cpp',
    'session.cpp',
    'shell_commands.cpp',
    'show_commands.cpp',
    'syntax.cpp',
    'traffic_commands.cpp',
    'words.cpp',
  ),
  # rdline_new is experimental in DPDK 22.11, and stable with the same signature since.
  cpp_args: '-DALLOW_EXPERIMENTAL_API',
  dependencies: [cli11_dep, dpdk_dep, traffic_dep],
  override_options: ['optimization=0'],
)
testlnd_deps = [declare_dependency(link_with: testlnd_shell), json_dep, traffic_dep, yaml_dep]
