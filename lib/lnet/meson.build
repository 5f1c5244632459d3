ulnet_sources += files(
  'discovery.cpp',
  'initiator.cpp',
  'offers.cpp',
  'peers.cpp',
  'portals.cpp',
  'rails.cpp',
  'reporter.cpp',
  'responder.cpp',
  'routes.cpp',
  'stack.cpp',
)
