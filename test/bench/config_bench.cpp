// Holds the target that a 10,000-peer export loads in under a second.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include <ulnet/config.hpp>

namespace {

constexpr unsigned peer_count = 10'000;

/// What `lnetctl export` adds to each of a peer's NIDs, unless it is given --backup.
constexpr std::string_view statistics = R"(          udsp info:
              net priority: -1
              nid priority: -1
          state: NA
          max_ni_tx_credits: 8
          available_tx_credits: 8
          min_tx_credits: 7
          tx_q_num_of_buf: 0
          available_rtr_credits: 8
          min_rtr_credits: 8
          refcount: 1
          statistics:
              send_count: 123456
              recv_count: 123456
              drop_count: 0
          sent_stats:
              put: 123454
              get: 1
              reply: 0
              ack: 1
              hello: 0
          received_stats:
              put: 123454
              get: 1
              reply: 1
              ack: 0
              hello: 0
          dropped_stats:
              put: 0
              get: 0
              reply: 0
              ack: 0
              hello: 0
          health stats:
              health value: 1000
              dropped: 0
              timeout: 0
              error: 0
              network timeout: 0
)";

std::string make_export(unsigned rails, std::string_view after_each_nid) {
    std::string text = "peer:\n";
    for (unsigned peer = 0; peer < peer_count; ++peer) {
        const auto address = fmt::format("10.0.{}.{}", peer / 256, peer % 256);
        text += fmt::format("    - primary nid: {}@o2ib\n      Multi-Rail: True\n      peer ni:\n",
                            address);
        for (unsigned rail = 0; rail < rails; ++rail) {
            text += fmt::format("        - nid: {}@o2ib{}\n{}", address, rail, after_each_nid);
        }
    }
    return text;
}

bool loads_in_time(const char* what, const ulnet::ConfigText& file) {
    using Clock = std::chrono::steady_clock;
    std::chrono::duration<double> times[3];
    for (auto& time : times) {
        ulnet::Config config;
        const auto start = Clock::now();
        const auto parsed = config.parse({&file, 1});
        time = Clock::now() - start;
        if (!parsed || config.settings().peers.size() != peer_count) {
            fmt::print(stderr, "{}\n", parsed ? "peers are missing" : parsed.error().message);
            return false;
        }
    }
    std::sort(std::begin(times), std::end(times));
    fmt::print("{} peers, {}: {:.1f} MiB in {:.3f} s (median of 3; the target is under 1 s)\n",
               peer_count, what, file.text.size() / 1048576.0, times[1].count());
    return times[1].count() < 1;
}

}  // namespace

int main() {
    const bool backup = loads_in_time("two NIDs each, --backup", {"backup", make_export(2, "")});
    const bool full =
        loads_in_time("one NID each, statistics", {"full", make_export(1, statistics)});
    return backup && full ? EXIT_SUCCESS : EXIT_FAILURE;
}
