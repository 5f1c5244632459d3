ulnet_sources += files(
  'attempts.cpp',
  'connector.cpp',
  'engine.cpp',
  'lifecycle.cpp',
  'peer_record.cpp',
  'receive.cpp',
  'rendezvous.cpp',
  'send.cpp',
  'trace.cpp',
)
