#include "runtime/eal/lcore.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <rte_launch.h>
#include <rte_lcore.h>

#include <array>
#include <atomic>
#include <csignal>
#include <system_error>

#include "driver/shared_memory.hpp"
#include "runtime/eal/latch.hpp"

namespace ulnet::runtime {
namespace {

class ThreadLcore final : public Lcore {
public:
    ThreadLcore(std::string name, CpuList cpus) : name_{std::move(name)} {
        cpus_ = std::move(cpus);
    }
    ~ThreadLcore() override {
        if (thread_.joinable()) thread_.join();
    }

    Result<> launch(std::function<void()> body) override {
        auto thread = start_quiet_thread([this, body = std::move(body)] {
            settle();
            body();
            rte_thread_unregister();
        });
        if (!thread) return fail(thread.error());
        thread_ = std::move(*thread);
        settled_.wait();
        return {};
    }

private:
    void settle() {
        pthread_setname_np(pthread_self(), name_.c_str());
        cpu_set_t set{};
        for (const unsigned cpu : cpus_) CPU_SET(cpu, &set);
        pthread_setaffinity_np(pthread_self(), sizeof set, &set);
        // Nothing of ours needs an lcore id, so the thread does without if EAL has none left.
        if (rte_thread_register() == 0) id_ = rte_lcore_id();
        settled_.open();
    }

    std::string name_;
    Latch settled_;
    std::thread thread_;
};

std::array<std::atomic<bool>, RTE_MAX_LCORE> borrowed_workers;

class WorkerLcore final : public Lcore {
public:
    explicit WorkerLcore(unsigned id) { id_ = id; }
    ~WorkerLcore() override {
        finish();
        borrowed_workers[id_] = false;
    }

    /// Only the thread itself knows its affinity for sure.
    Result<> find_cpus() {
        return launch([this] { cpus_ = thread_cpus(); }).map([this] { finish(); });
    }

    Result<> launch(std::function<void()> body) override {
        job_ = std::make_unique<Job>();
        job_->body = std::move(body);
        job_->ready.open();
        if (rte_eal_remote_launch(run, job_.get(), id_) == 0) return {};
        job_.reset();
        return fail(
            Errc::exhausted,
            fmt::format("lcore {} is running something else; give ulnet idle workers", id_));
    }

private:
    /// EAL orders a launch and its end too, but where ThreadSanitizer cannot see.
    struct Job {
        std::function<void()> body;
        Latch ready, done;
    };

    static int run(void* argument) {
        Job& job = *static_cast<Job*>(argument);
        job.ready.wait();
        job.body();
        job.done.open();
        return 0;
    }

    void finish() {
        if (!job_) return;
        job_->done.wait();
        // rte_eal_wait_lcore would spin, perhaps on the worker's own CPU.
        while (rte_eal_get_lcore_state(id_) != WAIT) std::this_thread::yield();
        job_.reset();
    }

    std::unique_ptr<Job> job_;
};

}  // namespace

Result<std::thread> start_quiet_thread(std::function<void()> body) {
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
        sigdelset(&blocked, fault);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    Result<std::thread> thread;
    try {
        thread = std::thread{std::move(body)};
    } catch (const std::system_error& error) {
        thread = driver::fail_with_errno("start a thread", error.code().value());
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return thread;
}

std::unique_ptr<Lcore> make_thread_lcore(std::string name, CpuList cpus) {
    return std::make_unique<ThreadLcore>(std::move(name), std::move(cpus));
}

Result<std::unique_ptr<Lcore>> borrow_worker_lcore(unsigned id) {
    if (id >= RTE_MAX_LCORE || rte_lcore_is_enabled(id) == 0 || id == rte_get_main_lcore()) {
        return fail(Errc::invalid_argument,
                    fmt::format("lcore {} is not one of EAL's workers; name only lcores that EAL "
                                "was started with, and not the main one",
                                id));
    }
    if (borrowed_workers[id].exchange(true)) {
        return fail(Errc::exhausted,
                    fmt::format("lcore {} already runs a shard; give each shard its own", id));
    }
    auto worker = std::make_unique<WorkerLcore>(id);
    if (auto found = worker->find_cpus(); !found) return fail(found.error());
    return worker;
}

}  // namespace ulnet::runtime
