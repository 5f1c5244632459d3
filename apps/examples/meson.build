# Each is one source file on the public API, and builds as well against an installed ulnet.
examples = []
foreach name : ['hello', 'request_reply', 'block_server', 'block_client']
  examples += executable(name, name + '.cpp', dependencies: ulnet_dep)
endforeach

# embedded.cpp and loop_driver.cpp are built only that way, by test/install.
