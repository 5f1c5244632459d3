#include "traffic/session.hpp"

namespace ulnet::traffic {
namespace {

Tick timeout_of(const Request& request) {
    return std::clamp<Tick>(std::chrono::milliseconds{request.timeout_ms.value()}, min_timeout,
                            max_timeout);
}

}  // namespace

Session::Session(Node& node, const Request& request, Nid client)
    : Channel{{client, request.token, Topic::commands, Topic::reports, timeout_of(request)}, meter},
      lease_{timeout_of(request) + std::chrono::seconds{1}} {
    auto flows = read_request(request, client).and_then([&](const Workload& workload) {
        return Flows::make(node, workload, Flows::Side::server, client, request.token, meter);
    });
    if (flows) {
        flows_ = std::move(*flows);
    } else {
        fault(flows.error().code, "{}", flows.error().message);
    }
}

void Session::begin(Lane& lane) noexcept {
    open(lane);
    flows_.open(lane);
    listen({});
    lapses_at_ = shard().now() + lease_;
}

bool Session::step() noexcept {
    if (closed()) return false;
    if (shard().now() >= lapses_at_) {
        stop();
        return true;
    }
    if (meter.failed()) {
        flows_.close();
        if (!send_report()) return false;
        stop();
        return true;
    }
    const bool busy = flows_.step();
    return (ready_to_report() && send_report()) || busy;
}

void Session::stop() noexcept {
    flows_.close();
    close();
}

void Session::add_to(Served& served) const noexcept {
    ++served.sessions;
    served.messages += flows_.arrived();
    served.bytes += flows_.arrived_bytes();
    served.errors += meter.errors.get();
}

std::size_t Session::take(std::span<const Event> events) noexcept {
    const Event& event = events.front();
    if (account(event) && event.type == EventType::put && !meter.failed()) {
        obey(Command::decode(event.header_data));
    }
    return 1;
}

void Session::obey(Command command) noexcept {
    lapses_at_ = shard().now() + lease_;
    switch (command.verb) {
        case Command::Verb::renew:
            return;
        case Command::Verb::start:
            if (flows_.initiator) flows_.initiator->launch(command.count, false);
            launched_ = true;
            report_at_ = 0;
            return;
        case Command::Verb::halt:
            if (flows_.initiator) flows_.initiator->halt();
            [[fallthrough]];
        case Command::Verb::finish:
            launched_ = false;
            report_at_ = command.count;
            return;
        case Command::Verb::close:
            return stop();
    }
    fault(Errc::malformed, "command {} is unknown", static_cast<unsigned>(command.verb));
}

bool Session::ready_to_report() const noexcept {
    if (!report_at_) return false;
    return launched_ || (flows_.responder->settled(*report_at_) &&
                         (!flows_.initiator || flows_.initiator->drained()));
}

bool Session::send_report() noexcept {
    // The last report's buffer may still be in use.
    if (outstanding() != 0) return false;
    report_.failed = meter.failed() ? 1 : 0;
    report_.shard = shard().index();
    report_.arrived = flows_.arrived();
    report_.bytes = flows_.arrived_bytes();
    report_.errors = meter.errors.get();
    report_.sent = flows_.completed();
    std::string_view{meter.cause()}.copy(report_.cause.data(), report_.cause.size() - 1);
    Put put = addressed<Put>();
    put.payload = std::as_bytes(std::span{&report_, 1});
    if (!offer(put)) return false;
    report_at_.reset();
    return true;
}

}  // namespace ulnet::traffic
