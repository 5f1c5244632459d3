#include <cassert>
#include <exception>

#include <ulnet/node.hpp>

#include "base/log.hpp"
#include "runtime/eal/engine.hpp"
#include "runtime/eal/observer.hpp"
#include "runtime/eal/ping.hpp"
#include "runtime/eal/telemetry.hpp"

namespace ulnet {

using runtime::Management;

struct Node::Parts {
    explicit Parts(std::unique_ptr<runtime::Engine> started) : engine{std::move(started)} {}

    /// For calls that have no result to refuse with.
    bool may_block(const char* call) const {
        const auto allowed = engine->may_block();
        if (!allowed) log::error("Node::%s: %s", call, allowed.error().message.c_str());
        return allowed.has_value();
    }

    /// Runs `work`, which returns a Result, on management's thread.
    template <class Work>
    auto ask(const Work& work) const {
        return engine->may_block().and_then([&] { return engine->manage(work); });
    }

    /// The same, and then waits for the shards to apply what it changed.
    template <class Work>
    auto change(const Work& work) const {
        auto result = ask(work);
        if (result) engine->settle();
        return result;
    }

    std::unique_ptr<runtime::Engine> engine;
    runtime::Observer observer{*engine};
    runtime::Telemetry telemetry{std::bind_front(&runtime::Observer::status, &observer)};
};

namespace {

/// Carries the first exception from the shards to the thread that waits for them.
class ExceptionRelay {
public:
    /// Returns whether `work` returned.
    bool guard(const std::function<void(Shard&)>& work, Shard& shard) noexcept {
        try {
            work(shard);
            return true;
        } catch (...) {
            if (!caught_.exchange(true)) exception_ = std::current_exception();
            return false;
        }
    }

    void rethrow() const {
        if (exception_) std::rethrow_exception(exception_);
    }

private:
    std::atomic<bool> caught_{false};
    std::exception_ptr exception_;
};

}  // namespace

Result<Node> Node::start(const Settings& settings, const Launch& launch) {
    auto engine = runtime::Engine::start(settings, launch);
    if (!engine) return fail(engine.error());
    return Node{std::make_unique<Parts>(std::move(*engine))};
}

Result<Node> Node::start(std::string_view interface, const Launch& launch) {
    auto parsed = parse_interface(interface);
    if (!parsed) return fail(parsed.error());
    return start(Settings{.interfaces = {std::move(*parsed)}}, launch);
}

Node::Node(std::unique_ptr<Parts> parts) noexcept : parts_{std::move(parts)} {}

Node::Node(Node&&) noexcept = default;

Node& Node::operator=(Node&& other) noexcept {
    Node taken{std::move(other)};
    std::swap(parts_, taken.parts_);
    return *this;
}

Node::~Node() {
    if (!parts_) return;
    if (runtime::in_forked_child() || !parts_->may_block("~Node")) {
        // The node keeps running. This keeps it in sight of leak checkers.
        [[maybe_unused]] static Parts* volatile abandoned;
        abandoned = parts_.release();
    }
}

unsigned Node::shard_count() const noexcept { return parts_->engine->shard_count(); }

Shard& Node::shard(unsigned index) noexcept {
    assert(index < shard_count());
    if (!runtime::in_forked_child()) parts_->engine->runner().hand_out(index);
    return parts_->engine->shard(index);
}

void Node::run(const std::function<void(Shard&)>& loop) {
    if (!parts_->may_block("run")) return;
    ExceptionRelay relay;
    parts_->engine->runner().run([&](Shard& shard) {
        if (!relay.guard(loop, shard)) request_stop();
    });
    relay.rethrow();
}

void Node::call(unsigned shard, const std::function<void(Shard&)>& task) {
    assert(shard < shard_count());
    if (!parts_->may_block("call")) return;
    ExceptionRelay relay;
    parts_->engine->perform({{shard, [&](Shard& core) { return relay.guard(task, core), true; }}});
    relay.rethrow();
}

void Node::request_stop() noexcept {
    if (runtime::in_forked_child()) return;
    for (unsigned index = 0; index < shard_count(); ++index) {
        parts_->engine->shard(index).request_stop();
        parts_->engine->host().wake_shard(index);
    }
}

Result<unsigned> Node::place(Nid peer, std::optional<unsigned> preferred) {
    return parts_->change(
        [&](Management& management) { return management.place(peer, preferred); });
}

Result<Buffer> Node::allocate(std::size_t bytes) {
    return parts_->engine->may_block().and_then([&] {
        return parts_->engine->heap().allocate(bytes, [&](std::span<std::byte> segment) {
            return parts_->ask([&](Management& management) {
                return management.register_memory(segment).map([](unsigned /*region*/) {});
            });
        });
    });
}

Result<Region> Node::register_memory(std::span<std::byte> bytes) {
    const auto region =
        parts_->ask([&](Management& management) { return management.register_memory(bytes); });
    if (!region) return fail(region.error());
    const auto deregister = [loop = parts_->engine->loop(), id = *region](void*) {
        if (runtime::in_forked_child()) return;
        loop->submit([id](Management& management) {
                management.deregister_memory(id);
                return true;
            })
            ->wait();
    };
    return Region{bytes, std::shared_ptr<void>{bytes.data(), deregister}};
}

std::vector<Nid> Node::nids() const {
    if (runtime::in_forked_child()) return {};
    return parts_->engine->manage([](Management& management) { return management.nids(); });
}

Settings Node::settings() const {
    if (runtime::in_forked_child()) return {};
    return parts_->engine->manage([](Management& management) { return management.settings(); });
}

Result<Nid> Node::add_interface(const InterfaceSettings& interface) {
    return parts_->change(
        [&](Management& management) { return management.add_interface(interface); });
}

Result<> Node::remove_interface(Nid nid) {
    auto begun =
        parts_->ask([&](Management& management) { return management.remove_interface(nid); });
    if (!begun) return begun;
    runtime::Engine& engine = *parts_->engine;
    const auto removed =
        engine.loop()->submit([](Management& management) { return !management.removing(); });
    engine.runner().await(*removed, engine.change_deadline());
    return {};
}

Result<> Node::set_tunables(Nid nid, const Tunables& tunables) {
    return parts_->change(
        [&](Management& management) { return management.set_tunables(nid, tunables); });
}

Result<> Node::set_global(const GlobalSettings& global) {
    return parts_->change([&](Management& management) { return management.set_global(global); });
}

Result<> Node::add_route(const RouteSettings& route) {
    return parts_->change([&](Management& management) { return management.add_route(route); });
}

Result<> Node::remove_route(Net net, Nid gateway) {
    return parts_->change(
        [&](Management& management) { return management.remove_route(net, gateway); });
}

Result<> Node::add_peers(std::span<const PeerSettings> peers) {
    return parts_->change([&](Management& management) { return management.add_peers(peers); });
}

Result<> Node::remove_peer(Nid primary) {
    return parts_->change([&](Management& management) { return management.remove_peer(primary); });
}

Result<PingReply> Node::ping(Nid peer, std::chrono::milliseconds timeout) {
    return parts_->engine->may_block().and_then(
        [&] { return runtime::ping_peer(*parts_->engine, peer, timeout, false); });
}

Result<PingReply> Node::discover(Nid peer, std::chrono::milliseconds timeout) {
    return parts_->engine->may_block().and_then(
        [&] { return runtime::ping_peer(*parts_->engine, peer, timeout, true); });
}

Result<> Node::disconnect(Nid peer) {
    return parts_->change([&](Management& management) { return management.disconnect(peer); });
}

Status Node::status() const {
    return parts_->may_block("status") ? parts_->observer.status() : Status{};
}

Counters Node::counters() const noexcept {
    Counters total;
    for (unsigned index = 0; index < shard_count(); ++index) {
        const Counters counters = parts_->engine->shard(index).counters();
        for_each_counter([](const char*, auto& sum, auto count) { sum += count; }, total, counters);
    }
    return total;
}

void Node::clear_statistics() {
    if (parts_->may_block("clear_statistics")) parts_->observer.clear();
}

Result<> Node::trace(Nid peer, bool on) {
    return parts_->change([&](Management& management) { return management.trace(peer, on); });
}

Result<> Node::inject(const Fault& fault) {
    return parts_->change([&](Management& management) { return management.inject(fault); });
}

void Node::clear_faults() {
    if (!parts_->may_block("clear_faults")) return;
    parts_->engine->manage([](Management& management) { management.clear_faults(); });
    parts_->engine->settle();
}

const char* version() noexcept { return ULNET_VERSION; }

}  // namespace ulnet
