#pragma once

/// \file
/// Where the ranks of a job are, and which of them can reach each other.

#include <ulnet/config.hpp>

#include "perf/results.hpp"

namespace ulnet::perf {

struct Seat {
    std::string job;
    unsigned local_rank = 0, local_size = 1;
    unsigned endpoints = 1;
};

/// Turns the interface that every rank was given into this rank's first.
///
/// On shm the ranks take consecutive addresses, in a domain of the job's own unless one is named.
/// Elsewhere they take consecutive addresses of the interface if it has enough, or else ports.
Result<InterfaceSettings> take_seat(InterfaceSettings interface, const Seat& seat,
                                    const HostFacts& host);

/// The ranks, in order, that can reach `rank`, which is among them. A node dials the port that it
/// listens on, and shm ends at the host.
std::vector<unsigned> group_of(unsigned rank, std::span<const Site> sites);

}  // namespace ulnet::perf
