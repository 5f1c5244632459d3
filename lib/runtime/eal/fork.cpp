#include "runtime/eal/fork.hpp"

#include <pthread.h>

#include <mutex>

namespace ulnet::runtime {
namespace {

/// Written only while a child has one thread.
bool is_forked_child = false;

struct ForkActions {
    std::mutex mutex;
    std::list<std::function<void()>> actions;
};

/// Never destroyed, because a node may be a static object.
ForkActions& fork_actions() {
    static auto* const actions = new ForkActions;
    return *actions;
}

}  // namespace

void watch_forks() {
    static std::once_flag once;
    std::call_once(once, [] {
        pthread_atfork([] { fork_actions().mutex.lock(); }, [] { fork_actions().mutex.unlock(); },
                       [] {
                           is_forked_child = true;
                           for (const auto& action : fork_actions().actions) action();
                           fork_actions().mutex.unlock();
                       });
    });
}

bool in_forked_child() noexcept { return is_forked_child; }

tl::unexpected<Error> fail_forked() {
    return fail(Errc::forked,
                "this process was forked from one that had started ulnet; use the node in the "
                "parent, or call exec first");
}

OnFork::OnFork(std::function<void()> action) {
    const std::lock_guard guard{fork_actions().mutex};
    entry_ = fork_actions().actions.insert(fork_actions().actions.end(), std::move(action));
}

OnFork::~OnFork() {
    const std::lock_guard guard{fork_actions().mutex};
    fork_actions().actions.erase(entry_);
}

}  // namespace ulnet::runtime
