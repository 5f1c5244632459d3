ulnet_sources += files(
  'discovery.cpp',
  'initiator.cpp',
  'offers.cpp',
  'packer.cpp',
  'peers.cpp',
  'portals.cpp',
  'rails.cpp',
  'reporter.cpp',
  'responder.cpp',
  'routes.cpp',
  'runs.cpp',
  'stack.cpp',
)
