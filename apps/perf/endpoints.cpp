#include "perf/endpoints.hpp"

#include <sys/utsname.h>

#include <fstream>
#include <limits>

#include <fmt/core.h>

namespace ulnet::perf {
namespace {

std::string cpu_model() {
    std::ifstream file{"/proc/cpuinfo"};
    for (std::string line; std::getline(file, line);) {
        const std::size_t colon = line.find(": ");
        if (line.starts_with("model name") && colon != line.npos) return line.substr(colon + 2);
    }
    return {};
}

Endpoint survey_endpoint(const Node& node) {
    Status status = node.status();
    const InterfaceStatus& primary = status.interfaces.at(0);
    return {.nid = primary.nid,
            .service = node.settings().interfaces.at(0).tunables.service,
            .driver = primary.driver,
            .device = primary.device,
            .device_numa_node = primary.numa_node,
            .lcores = std::move(status.lcores)};
}

}  // namespace

Nid step(Nid nid, unsigned steps) {
    return nid.net().type() == NetType::shm ? Nid::of(nid.net(), nid.address() + steps) : nid;
}

Result<InterfaceSettings> step(InterfaceSettings interface, unsigned steps) {
    const auto advance = [&](auto& number, std::uint64_t most) -> Result<InterfaceSettings> {
        if (std::uint64_t{number} + steps > most) {
            return fail(Errc::invalid_argument,
                        fmt::format("{}: counting {} endpoints on from {} passes {}; start lower",
                                    to_string(interface), steps, number, most));
        }
        number += steps;
        return interface;
    };
    if (interface.net.type() == NetType::shm && interface.address) {
        return advance(*interface.address, std::numeric_limits<std::uint32_t>::max());
    }
    return advance(interface.tunables.service, std::numeric_limits<std::uint16_t>::max());
}

Result<Endpoints> Endpoints::start(const Settings& first, const Options& options) {
    Endpoints endpoints;
    for (unsigned index = 0; index < options.endpoints; ++index) {
        Settings settings = first;
        for (InterfaceSettings& interface : settings.interfaces) {
            auto stepped = step(interface, index);
            if (!stepped) return fail(stepped.error());
            interface = std::move(*stepped);
        }
        auto node = Node::start(settings, {.eal = options.node.eal, .nodes = options.endpoints});
        if (!node) return fail(node.error());
        endpoints.nodes_.push_back(std::move(*node));
    }
    return endpoints;
}

std::vector<Nid> Endpoints::nids() const {
    std::vector<Nid> all;
    for (const Node& node : nodes_) {
        for (const Nid nid : node.nids()) all.push_back(nid);
    }
    return all;
}

Site Endpoints::describe() const {
    utsname system{};
    uname(&system);
    Site site{.host = system.nodename, .kernel = system.release, .cpu = cpu_model()};
    for (const Node& node : nodes_) site.endpoints.push_back(survey_endpoint(node));
    return site;
}

Counters Endpoints::counters() const {
    Counters sum;
    for (const Node& node : nodes_) add(sum, node.counters());
    return sum;
}

Result<> Endpoints::serve() {
    for (Node& node : nodes_) {
        auto server = traffic::Server::start(node);
        if (!server) return fail(server.error());
        servers_.push_back(std::move(*server));
    }
    return {};
}

std::vector<std::vector<traffic::Served>> Endpoints::served() const {
    std::vector<std::vector<traffic::Served>> served;
    served.reserve(servers_.size());
    for (const auto& server : servers_) served.push_back(server->read());
    return served;
}

}  // namespace ulnet::perf
