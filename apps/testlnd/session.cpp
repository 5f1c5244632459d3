#include "testlnd/session.hpp"

#include "common/signals.hpp"
#include "testlnd/failure.hpp"
#include "testlnd/output.hpp"
#include "testlnd/reconfigure.hpp"

namespace ulnet::testlnd {

Session::Session(Node& node, const Config& config)
    : node_{node}, config_{config}, generator_{node} {}

Config Session::config() const {
    Config now = config_;
    now.update(node_.settings());
    return now;
}

void Session::change(const Settings& wanted) { reconfigure(node_, wanted); }

void Session::change(const Config& wanted) {
    change(wanted.settings());
    config_ = wanted;
}

Tunables Session::defaults() const {
    Tunables tunables = config_.defaults();
    for (const auto& [name, value] : defaults_) checked(set_tunable(tunables, name, value));
    return tunables;
}

void Session::set_default(const std::string& tunable, const std::string& value) {
    defaults_[tunable] = value;
}

bool Session::await(const std::function<bool(Tick)>& done, Tick limit) {
    const auto began = Clock::now();
    for (;;) {
        const Tick left = limit - (Clock::now() - began);
        const bool finished = done(std::clamp<Tick>(left, Tick{0}, patience));
        check_signals();
        print(generator_.report());
        if (finished || left <= patience) return finished;
    }
}

void Session::check_signals() {
    if (app::stop_signal() != 0) give_up(Errc::cancelled, "interrupted");
}

}  // namespace ulnet::testlnd
