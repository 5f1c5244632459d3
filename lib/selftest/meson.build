ulnet_sources += files(
  'client.cpp',
  'console.cpp',
  'load.cpp',
  'requester.cpp',
  'responder.cpp',
  'roster.cpp',
  'session.cpp',
  'sinks.cpp',
  'test_node.cpp',
  'workload.cpp',
)
