#pragma once

#include <chrono>

namespace ulnet::app {

/// From here on SIGINT and SIGTERM are noted instead of ending the process, and interrupt a
/// blocking read. SIGHUP counts as SIGTERM, unless it was ignored. SIGPIPE is ignored.
void catch_stop_signals();

/// The last signal noted, or 0.
int stop_signal() noexcept;
/// Returns the same and forgets it, for a program that carries on.
int take_stop_signal() noexcept;
/// Waits at most `limit` for a signal to be noted, and returns `stop_signal()`.
int wait_for_stop_signal(std::chrono::nanoseconds limit) noexcept;

}  // namespace ulnet::app
