#include <ulnet/conformance.hpp>

int main(int argc, char** argv) { return ulnet::conformance::run(argc, argv); }
