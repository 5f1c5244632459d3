#include "runtime/eal/eal.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <set>

#include "base/log.hpp"
#include "runtime/eal/fork.hpp"
#include "runtime/eal/latch.hpp"
#include "runtime/eal/options.hpp"
#include "runtime/eal/telemetry_socket.hpp"

namespace ulnet::runtime {
namespace {

/// EAL's heap holds the rings of the pools, and not their objects. Untouched, it costs nothing.
std::size_t heap_megabytes(const Launch& launch, const Limits& limits, bool cores_named) {
    const std::size_t objects = std::size_t{2} * limits.operations + limits.entries +
                                limits.lazy_blocks + limits.peers + limits.queues;
    const std::size_t per_shard = 4 + (objects * 2 * sizeof(void*) >> 20);
    std::size_t shards = std::size_t{std::max(launch.nodes, 1U)} * std::max(launch.shards, 1U);
    if (cores_named) shards = std::max<std::size_t>(shards, std::thread::hardware_concurrency());
    return std::max<std::size_t>(256, 32 + shards * per_shard);
}

/// Each connection may take several descriptors.
void raise_descriptor_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/// The descriptors that a program started by this process would inherit.
std::set<int> inheritable_descriptors() {
    std::set<int> descriptors;
    std::error_code no_proc;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", no_proc}) {
        const int fd = std::stoi(entry.path().filename());
        if (fcntl(fd, F_GETFD) == 0) descriptors.insert(fd);
    }
    return descriptors;
}

/// Empty unless the descriptor is a Unix socket with a path.
std::string socket_path(int fd) {
    sockaddr_un address{};
    socklen_t length = sizeof address - 1;
    getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length);
    return address.sun_family == AF_UNIX ? address.sun_path : "";
}

/// Holds back what is logged, and then sends the log to standard error alone.
class LogCapture {
public:
    LogCapture() { rte_openlog_stream(stream_); }
    LogCapture(const LogCapture&) = delete;
    LogCapture& operator=(const LogCapture&) = delete;
    ~LogCapture() {
        rte_openlog_stream(stderr);
        std::fclose(stream_);
        std::free(text_);
    }

    std::string text() {
        std::fflush(stream_);
        return {text_, size_};
    }

private:
    char* text_ = nullptr;
    std::size_t size_ = 0;
    std::FILE* stream_ = open_memstream(&text_, &size_);
};

/// Makes the calling thread the main lcore. Returns the words that were not options.
Result<std::vector<std::string>> initialise_eal(std::vector<std::string> words,
                                                const std::vector<std::string>& given) {
    std::vector<char*> arguments{program_invocation_short_name};
    for (std::string& word : words) arguments.push_back(word.data());
    const auto count = static_cast<int>(arguments.size());
    arguments.push_back(nullptr);

    LogCapture capture;
    const int taken = rte_eal_init(count, arguments.data());
    const int cause = rte_errno;
    std::string said = capture.text();
    if (taken >= 0) {
        if (!given.empty()) std::fputs(said.c_str(), stderr);
        return std::vector<std::string>(arguments.begin() + taken + 1, arguments.begin() + count);
    }
    while (said.ends_with('\n')) said.pop_back();
    std::replace(said.begin(), said.end(), '\n', ' ');
    if (said.empty()) said = rte_strerror(cause);
    if (given.empty()) return fail(Errc::system_error, "EAL did not start: " + said);
    return fail(Errc::invalid_argument,
                fmt::format("EAL did not start with `{}`; correct these options, or give none ({})",
                            fmt::join(given, " "), said));
}

}  // namespace

/// The thread that started EAL. It runs the management of one node at a time, and never ends.
class Eal::MainThread {
public:
    CpuList cpus;
    std::atomic<bool> borrowed{false};

    void submit(std::function<void()> job) {
        const std::lock_guard guard{mutex_};
        job_ = std::move(job);
        submitted_.notify_one();
    }

    [[noreturn]] void serve() {
        for (;;) {
            std::unique_lock lock{mutex_};
            submitted_.wait(lock, [this] { return job_ != nullptr; });
            const auto job = std::exchange(job_, nullptr);
            lock.unlock();
            job();
        }
    }

private:
    std::mutex mutex_;
    std::condition_variable submitted_;
    std::function<void()> job_;
};

class Eal::MainLcore final : public Lcore {
public:
    explicit MainLcore(MainThread& thread) : thread_{thread} {
        id_ = rte_get_main_lcore();
        cpus_ = thread.cpus;
    }
    ~MainLcore() override {
        if (launched_) done_.wait();
        thread_.borrowed = false;
    }

    Result<> launch(std::function<void()> body) override {
        launched_ = true;
        thread_.submit([this, body = std::move(body)] {
            body();
            done_.open();
        });
        return {};
    }

private:
    MainThread& thread_;
    bool launched_ = false;
    Latch done_;
};

constexpr const char* management_thread_name = "ulnet-manage";

Eal::Eal(Topology topology) : topology_{std::move(topology)} {}

Result<Eal*> Eal::get(const Launch& launch, const Limits& limits) {
    if (in_forked_child()) return fail_forked();
    static std::mutex mutex;
    static Eal* eal = nullptr;
    const std::lock_guard guard{mutex};
    if (eal == nullptr) {
        auto topology = Topology::load();
        if (!topology) return fail(topology.error());
        eal = new Eal{std::move(*topology)};
        watch_forks();
        raise_descriptor_limit();
    }
    if (eal->refusal_) return fail(*eal->refusal_);
    // Measuring the clock is among the last things that EAL does as it starts.
    if (rte_get_tsc_hz() != 0) return eal;
    return eal->start(launch, limits).map([] { return eal; });
}

Result<> Eal::start(const Launch& launch, const Limits& limits) {
    const EalOptions options{launch.eal};
    if (auto checked = options.check(topology_); !checked) return checked;
    FilePrefix prefix = options.places_telemetry() ? FilePrefix{} : claim_file_prefix();
    const auto words =
        options.with({.cpus = thread_cpus(),
                      .heap_megabytes = heap_megabytes(launch, limits, options.names_cores()),
                      .file_prefix = prefix.name});

    const std::set<int> theirs = inheritable_descriptors();
    before_telemetry_listens();
    Result<std::vector<std::string>> left_over;
    Latch started;
    auto thread = start_quiet_thread([&] {
        pthread_setname_np(pthread_self(), management_thread_name);
        left_over = initialise_eal(words, launch.eal);
        MainThread* main = main_ = left_over ? new MainThread : nullptr;
        if (main != nullptr) main->cpus = thread_cpus();
        started.open();
        if (main != nullptr) main->serve();
    });
    if (!thread) return fail(thread.error());
    started.wait();
    if (!left_over) {
        thread->join();
        refusal_ = Error{left_over.error().code,
                         "EAL cannot be tried twice in one process: " + left_over.error().message};
        return fail(left_over.error());
    }
    thread->detach();
    cores_named_ = options.names_cores();

    // EAL opens nothing with close-on-exec.
    std::string telemetry;
    for (const int fd : inheritable_descriptors()) {
        if (theirs.contains(fd)) continue;
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        if (std::string path = socket_path(fd); path.find("dpdk_telemetry") != std::string::npos) {
            telemetry = std::move(path);
        }
    }
    if (!telemetry.empty()) {
        log::info("telemetry listens at %s", telemetry.c_str());
        after_telemetry_listens(telemetry, std::move(prefix));
    }
    if (left_over->empty()) return {};
    return fail(Errc::invalid_argument,
                fmt::format("`{}` is not an EAL option; the program's own arguments go after `--`",
                            left_over->front()));
}

std::vector<unsigned> Eal::workers() {
    std::vector<unsigned> ids;
    unsigned id = 0;
    RTE_LCORE_FOREACH_WORKER(id) { ids.push_back(id); }
    return ids;
}

std::unique_ptr<Lcore> Eal::management_lcore() {
    if (main_ != nullptr && !main_->borrowed.exchange(true)) {
        return std::make_unique<MainLcore>(*main_);
    }
    return make_thread_lcore(management_thread_name,
                             main_ != nullptr ? main_->cpus : thread_cpus());
}

}  // namespace ulnet::runtime
