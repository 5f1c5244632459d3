#include "common/signals.hpp"

#include <atomic>
#include <csignal>

#include "common/doorbell.hpp"

namespace ulnet::app {
namespace {

std::atomic<int> noted_signal{0};
Doorbell signal_bell;

void note_signal(int number) {
    noted_signal = number == SIGHUP ? SIGTERM : number;
    signal_bell.ring();
}

}  // namespace

void catch_stop_signals() {
    struct sigaction action {};
    action.sa_handler = note_signal;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
    // nohup asks for it to be ignored.
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
    std::signal(SIGPIPE, SIG_IGN);
}

int stop_signal() noexcept { return noted_signal; }

int take_stop_signal() noexcept { return noted_signal.exchange(0); }

int wait_for_stop_signal(std::chrono::nanoseconds limit) noexcept {
    using Clock = std::chrono::steady_clock;
    const auto deadline = Clock::now() + limit;
    while (stop_signal() == 0 && Clock::now() < deadline) signal_bell.wait(deadline - Clock::now());
    return stop_signal();
}

}  // namespace ulnet::app
