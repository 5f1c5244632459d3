#pragma once

/// \file
/// The tests that every driver must pass. A program that registers a driver of its own links with
/// `pkg-config --libs ulnet-conformance`, and calls `run` from its main().

#include <functional>

namespace ulnet::conformance {

/// The command line is `[GoogleTest options] [--frames=N] [--patience=SECONDS] SPEC_A SPEC_B`:
/// two interfaces that can reach each other, and may differ only in `service`. `--frames` is the
/// length of the long stream, and `--patience` bounds each wait.
///
/// `advance` is called between steps, for a device that is modelled in the same thread.
/// Returns the exit status.
int run(
    int argc, char** argv, std::function<void()> advance = [] {});

}  // namespace ulnet::conformance
