#pragma once

#include "rdmacm/adapter.hpp"

namespace ulnet::driver::mlx5 {

/// Connects two new QPs to each other through the adapter's own port, with remote writes allowed.
Result<> connect_loopback(const rdmacm::Adapter& adapter, ibv_qp& one, ibv_qp& other);

}  // namespace ulnet::driver::mlx5
