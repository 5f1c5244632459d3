// usage: console INTERFACE CLIENT SERVER
//
// Makes one node the client of another, as `lst` would, for a ping and for checked reads and writes
// of each size. Prints a line for each test, with the change in both nodes' counters.

#include <cstdlib>
#include <iostream>
#include <thread>

#include <ulnet/selftest.hpp>

namespace {

namespace selftest = ulnet::selftest;
using selftest::Operation;

constexpr unsigned concurrency = 2;
constexpr std::int32_t loop = 3;

template <class T>
T checked(ulnet::Result<T> result) {
    if (!result) throw std::runtime_error{result.error().message};
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

void run_test(selftest::Console& console, const selftest::Test& test) {
    const std::vector<ulnet::Nid> both{test.clients.front(), test.servers.front()};
    checked(console.add_test(test));
    const auto before = console.statistics(both);
    checked(console.run(test.batch));
    while (checked(console.query(test.batch)) != 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds{50});
    }
    checked(console.stop(test.batch));
    const auto after = console.statistics(both);
    const auto change = [&](unsigned node, auto counter) {
        return checked(after[node]).*counter - checked(before[node]).*counter;
    };
    using selftest::Statistics;
    std::cout << "length=" << test.workload.length << " rpcs=" << change(0, &Statistics::rpcs_sent)
              << " errors="
              << change(0, &Statistics::brw_errors) + change(0, &Statistics::ping_errors)
              << " written=" << change(1, &Statistics::bulk_get)
              << " read=" << change(1, &Statistics::bulk_put) << '\n';
}

void drive(const char* interface, ulnet::Nid client, ulnet::Nid server) {
    ulnet::Node node = checked(ulnet::Node::start(interface));
    selftest::Console console = checked(selftest::Console::open(node));
    for (const auto& added : console.add_nodes({{client, server}})) checked(added);

    std::vector<selftest::Workload> workloads{{Operation::ping, 0}};
    for (const auto operation : {Operation::read, Operation::write}) {
        for (const std::uint32_t length : {8, 4 << 10, 68 << 10, 1 << 20}) {
            workloads.push_back({operation, length, selftest::Check::full});
        }
    }
    std::uint64_t batch = 0;
    for (const auto& workload : workloads) {
        run_test(console,
                 {selftest::BatchId{++batch}, workload, {client}, {server}, concurrency, loop});
    }
    checked(console.end_session());
}

}  // namespace

int main(int argc, char** argv) {
    try {
        if (argc != 4) throw std::runtime_error{"usage: console INTERFACE CLIENT SERVER"};
        drive(argv[1], checked(ulnet::parse_nid(argv[2])), checked(ulnet::parse_nid(argv[3])));
    } catch (const std::exception& error) {
        std::cerr << error.what() << '\n';
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
