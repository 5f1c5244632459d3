test(
  'lnet',
  executable(
    'lnet_test',
    files(
      'discovery_test.cpp',
      'hoarding_test.cpp',
      'lent_replies_test.cpp',
      'matching_test.cpp',
      'rails_test.cpp',
      'routes_test.cpp',
      'shards_test.cpp',
    ),
    dependencies: sim_dep,
    override_options: test_options,
  ),
  protocol: 'gtest',
  suite: 'sim',
  timeout: 120,
)
