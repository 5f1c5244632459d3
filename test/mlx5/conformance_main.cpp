#include <ulnet/conformance.hpp>

#include "mlx5/model/model.hpp"

int main(int argc, char** argv) { return ulnet::conformance::run(argc, argv, ulnet::model::step); }
