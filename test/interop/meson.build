# ulnet against a kernel's LNet.
