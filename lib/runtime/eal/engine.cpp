#include "runtime/eal/engine.hpp"

#include <algorithm>

namespace ulnet::runtime {
namespace {

int device_numa_node(const Settings& settings) {
    for (const InterfaceSettings& interface : settings.interfaces) {
        if (const int node = driver::numa_node_of(interface); node >= 0) return node;
    }
    return -1;
}

}  // namespace

class Engine::Task final : public ShardTask {
public:
    explicit Task(Chore work) : chore{std::move(work)} {}

    bool run(ShardCore& shard) noexcept override {
        if (!chore.step(shard)) return false;
        done.open();
        return true;
    }

    Chore chore;
    Latch done;
};

Result<std::unique_ptr<Engine>> Engine::start(const Settings& settings, const Launch& launch) {
    if (auto valid = validate(settings); !valid) return fail(valid.error());
    if (auto valid = check_launch(launch); !valid) return fail(valid.error());
    auto eal = Eal::get(launch, settings.limits);
    if (!eal) return fail(eal.error());
    const Topology& topology = (*eal)->topology();

    std::unique_ptr<Engine> engine{new Engine};
    auto placement = place_threads(**eal, launch, device_numa_node(settings));
    if (!placement) return fail(placement.error());
    engine->placement_ = std::move(*placement);
    auto heap = driver::SharedHeap::create(settings.limits.heap_bytes);
    if (!heap) return fail(heap.error());
    engine->heap_ = std::move(*heap);
    auto host = LcoreHost::create(topology, engine->placement_, *engine->heap_);
    if (!host) return fail(host.error());
    engine->host_ = std::move(*host);

    if (auto started = engine->start_management(settings); !started) return fail(started.error());
    if (auto started = engine->start_shards(topology); !started) return fail(started.error());
    engine->settle();
    return engine;
}

Result<> Engine::start_management(const Settings& settings) {
    const auto shards = static_cast<unsigned>(placement_.shards.size());
    auto control = heap_->reserve(Management::control_bytes * shards);
    if (!control) return fail(control.error());
    control_ = std::move(*control);

    Result<> outcome;
    Latch created;
    const auto create = [&, shards]() -> std::unique_ptr<Management> {
        auto made = Management::create(settings, shards, *host_, heap_->bytes(), control_.bytes());
        if (made) management_ = made->get();
        if (!made) outcome = fail(made.error());
        created.open();
        return made ? std::move(*made) : nullptr;
    };
    loop_ = std::make_shared<ManagementLoop>(*host_);
    if (auto launched = placement_.management->launch([this, create] { loop_->run(create); });
        !launched) {
        return launched;
    }
    created.wait();
    return outcome;
}

Result<> Engine::start_shards(const Topology& topology) {
    on_fork_.emplace([this] {
        for (unsigned index = 0; index < shard_count(); ++index) shard(index).mark_forked();
    });

    std::vector<const Lcore*> threads{placement_.management.get()};
    std::vector<std::unique_ptr<Lcore>> lcores;
    for (Seat& seat : placement_.shards) {
        threads.push_back(seat.lcore.get());
        if (seat.lcore) lcores.push_back(std::move(seat.lcore));
    }
    auto runner = lcores.empty() ? run_by_caller(*management_)
                                 : run_on_lcores(*management_, *host_, std::move(lcores));
    if (!runner) return fail(runner.error());
    runner_ = std::move(*runner);

    for (const Lcore* thread : threads) {
        const CpuList cpus = thread != nullptr ? thread->cpus() : CpuList{};
        lcores_.push_back({.lcore = thread != nullptr ? thread->id() : no_lcore,
                           .shard = static_cast<int>(lcores_.size()) - 1,
                           .cpus = to_text(cpus),
                           .numa_node = topology.numa_node(cpus)});
    }
    return {};
}

Engine::~Engine() {
    if (management_ != nullptr) {
        if (!runner_) runner_ = run_by_caller(*management_);
        runner_->take_back();
        manage([](Management& management) { management.begin_stop(); });
        const auto stopped =
            loop_->submit([](Management& management) { return management.stopped(); });
        runner_->await(*stopped, no_deadline);
        runner_.reset();
    }
    on_fork_.reset();
    if (loop_) loop_->quit();
    placement_.management.reset();
}

Result<> Engine::may_block() const {
    if (in_forked_child()) return fail_forked();
    if (!runner_->inside()) return {};
    return fail(Errc::invalid_argument,
                "a call that blocks was made from within a shard; make it from another thread, or "
                "before Node::run");
}

std::vector<bool> Engine::perform(std::vector<Chore> chores, Deadline deadline) {
    std::vector<std::shared_ptr<Task>> tasks;
    tasks.reserve(chores.size());
    for (Chore& chore : chores) tasks.push_back(std::make_shared<Task>(std::move(chore)));
    manage([&](Management& management) {
        for (const auto& task : tasks) management.post(task->chore.shard, *task);
    });

    std::vector<bool> finished;
    for (const auto& task : tasks) {
        finished.push_back(runner_->await(task->done, deadline));
        if (finished.back()) continue;
        const std::lock_guard guard{late_mutex_};
        std::erase_if(late_, [](const auto& late) { return late->done.is_open(); });
        late_.push_back(task);
    }
    return finished;
}

void Engine::settle() {
    std::vector<Chore> barriers;
    for (unsigned index = 0; index < shard_count(); ++index) {
        if (runner_->will_step(index)) barriers.push_back({index, [](ShardCore&) { return true; }});
    }
    perform(std::move(barriers), change_deadline());
}

Deadline Engine::change_deadline() const {
    const bool on_lcores = placement_.shards.front().claim.has_value();
    return on_lcores ? no_deadline : std::chrono::steady_clock::now() + patience;
}

}  // namespace ulnet::runtime
