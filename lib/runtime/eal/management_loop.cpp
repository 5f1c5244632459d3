#include "runtime/eal/management_loop.hpp"

#include <utility>

namespace ulnet::runtime {

void ManagementLoop::run(const std::function<std::unique_ptr<Management>()>& create) {
    std::unique_ptr<Management> management = create();
    while (management && !quit_) {
        const Tick now = host_.read_clock();
        bool busy = management->step(now);
        busy = serve_requests(*management) || busy;
        busy_.store(busy_time() + (host_.read_clock() - now), std::memory_order_relaxed);
        host_.rest_management(busy ? now : management->next_deadline());
    }
    management.reset();

    const std::lock_guard guard{mutex_};
    ended_ = true;
    for (const Request& request : std::exchange(unfinished_, {})) request.done->open();
    for (const Request& request : std::exchange(mailbox_, {})) request.done->open();
}

void ManagementLoop::quit() {
    quit_ = true;
    host_.wake_management();
}

std::shared_ptr<const Latch> ManagementLoop::submit(std::function<bool(Management&)> job) {
    auto done = std::make_shared<Latch>();
    const std::lock_guard guard{mutex_};
    if (ended_) {
        done->open();
    } else {
        mailbox_.push_back({std::move(job), done});
        host_.wake_management();
    }
    return done;
}

bool ManagementLoop::serve_requests(Management& management) {
    std::unique_lock lock{mutex_};
    for (Request& request : std::exchange(mailbox_, {})) unfinished_.push_back(std::move(request));
    lock.unlock();
    return std::erase_if(unfinished_, [&](const Request& request) {
               const bool finished = request.job(management);
               if (finished) request.done->open();
               return finished;
           }) > 0;
}

}  // namespace ulnet::runtime
