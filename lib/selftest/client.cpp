#include <algorithm>
#include <vector>

#include <ulnet/selftest.hpp>

#include "selftest/load.hpp"
#include "selftest/workload.hpp"

namespace ulnet::selftest {

namespace {

struct ClientUnit : Unit {
    std::uint32_t server = 0;
};

Result<Buffer> allocate_for_client(Node& node, const ClientOptions& options) {
    const Workload& workload = options.workload;
    if (workload.operation == Operation::ping) return Buffer{};
    if (workload.operation == Operation::write) return allocate_pattern(node, workload.length);
    const std::size_t each = pages_for(workload.length) * page_bytes;
    const std::size_t useful =
        workload.check == Check::none ? 1 : options.servers.size() * options.concurrency;
    return node.allocate(each * std::clamp<std::size_t>(options.sink_bytes / each, 1, useful));
}

}  // namespace

struct Client::Parts {
    Parts(Buffer buffer, const ClientOptions& options)
        : memory{std::move(buffer)},
          sinks{memory.bytes(),
                options.workload.operation == Operation::read ? options.workload.length : 0},
          load{sinks, memory.bytes(), options.timeout},
          idle(options.servers.size()),
          units(options.servers.size() * options.concurrency) {
        completions.reserve(units.size());
        for (std::size_t index = 0; index < units.size(); ++index) {
            ClientUnit& unit = units[index];
            unit.server = index / options.concurrency;
            unit.target = options.servers[unit.server];
            unit.workload = options.workload;
            idle[unit.server].push_back(unit);
        }
    }

    Buffer memory;
    Sinks sinks;
    Load load;
    std::vector<List<Call, Call>> idle;  ///< For each server.
    std::vector<ClientUnit> units;
    std::vector<Completion> completions;
    unsigned in_flight = 0;
};

Result<Client> Client::create(Node& node, const ClientOptions& options) {
    if (auto valid = validate(options.workload, options.concurrency); !valid) {
        return fail(valid.error());
    }
    if (auto valid = validate_timeout(options.timeout); !valid) return fail(valid.error());
    if (options.servers.empty()) {
        return fail(Errc::invalid_argument, "a selftest client needs at least one server");
    }
    auto memory = allocate_for_client(node, options);
    if (!memory) return fail(memory.error());
    return Client{std::make_unique<Parts>(std::move(*memory), options)};
}

Client::Client(std::unique_ptr<Parts> parts) noexcept : parts_{std::move(parts)} {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

Errc Client::open(Shard& shard) noexcept { return parts_->load.requester().open(shard); }

bool Client::start(std::uint32_t server) noexcept {
    Call* unit = take_first(parts_->idle[server]);
    if (unit == nullptr) return false;
    ++parts_->in_flight;
    parts_->load.launch(static_cast<Unit&>(*unit));
    return true;
}

std::span<const Completion> Client::collect() noexcept {
    auto& completions = parts_->completions;
    completions.clear();
    parts_->load.requester().collect();
    while (auto* unit = static_cast<ClientUnit*>(parts_->load.take_finished())) {
        completions.push_back(
            {unit->server, unit->status, unit->corrupt, unit->ended - unit->began});
        parts_->idle[unit->server].push_front(*unit);
    }
    parts_->in_flight -= completions.size();
    return completions;
}

bool Client::submit() noexcept { return parts_->load.submit(); }

unsigned Client::in_flight() const noexcept { return parts_->in_flight; }

void Client::cancel() noexcept {
    for (ClientUnit& unit : parts_->units) parts_->load.abort(unit);
    parts_->load.requester().cancel();
}

void Client::close() noexcept {
    if (parts_->in_flight != 0) cancel();
    parts_->load.requester().close();
}

}  // namespace ulnet::selftest
