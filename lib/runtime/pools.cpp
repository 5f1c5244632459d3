#include "runtime/pools.hpp"

#include <optional>

#include "runtime/wiring.hpp"

namespace ulnet::runtime {
namespace {

/// Calls `make.template operator()<T>(name, count)` for each pool, and hands the results to `use`.
template <class Use, class Make>
auto with_each_pool(unsigned shards, const Limits& limits, Use&& use, Make&& make) {
    const unsigned operations = limits.operations + Wiring::window_for(shards) * (shards - 1);
    // No peer like this one can then fill the pool, so two cannot wait for each other for ever.
    const unsigned responses = (operations + 8) / 4 * 5;
    return use(
        make.template operator()<lnet::Operation>("operations", operations),
        make.template operator()<lnet::Operation>("responses", responses),
        make.template operator()<lnet::Batch>("batches", operations / 8 + 2),
        make.template operator()<lnet::Ticket>("tickets", shards > 1 ? limits.operations : 1),
        make.template operator()<lnet::MatchEntry>("entries", limits.entries),
        make.template operator()<lnet::EventQueue>("queues", limits.queues + (shards > 1 ? 1 : 0)),
        make.template operator()<lnd::Block>("lazy_blocks", limits.lazy_blocks),
        make.template operator()<lnd::Block>("fragments", std::min(operations, 256U)),
        make.template operator()<lnet::Peer>("peers", limits.peers),
        make.template operator()<lnet::Path>("paths", 2 * limits.peers));
}

}  // namespace

Result<lnet::Pools> make_pools(Host& host, unsigned shard, unsigned shards, const Limits& limits) {
    std::optional<Error> failure;
    // Spread out, so that a handle of another pool, shard or run names nothing.
    std::uint64_t seed = host.new_incarnation();
    const auto make = [&]<class T>(const char* name, unsigned count) {
        std::unique_ptr<ObjectSource> source;
        if (!failure) {
            auto made = host.make_pool(shard, name, sizeof(T), count);
            if (made) source = std::move(*made);
            if (!made) failure = made.error();
        }
        seed = seed * 0x9e3779b97f4a7c15 + 1;
        return Pool<T>{name, std::move(source), count, seed >> 24};
    };
    lnet::Pools pools = with_each_pool(
        shards, limits, [](auto... each) { return lnet::Pools{std::move(each)...}; }, make);
    if (failure) return fail(*failure);
    return pools;
}

std::size_t pool_bytes(const Limits& limits) {
    constexpr std::size_t header = 64;
    return with_each_pool(
        Mailbox::management, limits, [](auto... bytes) { return (bytes + ...); },
        []<class T>(const char*, unsigned count) { return (sizeof(T) + 2 * header) * count; });
}

}  // namespace ulnet::runtime
