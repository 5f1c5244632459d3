#pragma once

/// \file
/// All that an application needs to start a node and move messages.

#include <ulnet/node.hpp>
#include <ulnet/queue.hpp>
#include <ulnet/shard.hpp>
