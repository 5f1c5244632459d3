#include "traffic/flow.hpp"

namespace ulnet::traffic {

Result<Flows> Flows::make(Node& node, const Workload& workload, Side side, Nid peer,
                          std::uint64_t token, Meter& meter) {
    const Address forward{peer, token, Topic::answers, Topic::data, workload.timeout};
    const Address reverse{peer, token, Topic::reverse_answers, Topic::reverse_data,
                          workload.timeout};
    const bool client = side == Side::client;
    Flows flows;
    if (client || workload.bidirectional) {
        auto made = make_initiator(node, workload, client ? forward : reverse, meter);
        if (!made) return fail(made.error());
        flows.initiator = std::move(*made);
    }
    if (!client || workload.bidirectional) {
        Address address = client ? reverse : forward;
        std::swap(address.in, address.out);
        auto made = make_responder(node, workload, address, meter);
        if (!made) return fail(made.error());
        flows.responder = std::move(*made);
    }
    return flows;
}

void Flows::open(Lane& lane) noexcept {
    if (initiator) initiator->open(lane);
    if (responder) responder->open(lane);
}

void Flows::close() noexcept {
    if (initiator) initiator->close();
    if (responder) responder->close();
}

bool Flows::idle() const noexcept {
    return (!initiator || initiator->idle()) && (!responder || responder->idle());
}

}  // namespace ulnet::traffic
