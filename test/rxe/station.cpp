#include "rxe/station.hpp"

#include <algorithm>
#include <cstring>
#include <future>
#include <thread>

#include "conformance/rig.hpp"

namespace ulnet::rxe {
namespace {

using conformance::must;

constexpr std::array<std::uint32_t, 5> sizes{8, 3976, 3977, 0, 20'001};
constexpr std::uint32_t window = 40, places = 4 * window, place_size = 20'480, shifts = 251;
constexpr std::uint64_t put_bits = 1, get_bits = 2;

void require(bool condition, const std::string& fault) {
    if (!condition) throw std::runtime_error{fault};
}

Node start(const std::vector<std::string>& interfaces) {
    Settings settings;
    for (const auto& spec : interfaces) settings.interfaces.push_back(must(parse_interface(spec)));
    settings.limits = {.operations = 256, .entries = 16, .lazy_blocks = 1, .heap_bytes = 64 << 20};
    return must(Node::start(settings, {.nodes = 3, .polled_by_caller = true}));
}

}  // namespace

Station::Station(const std::vector<std::string>& interfaces, std::uint64_t first_serial)
    : node{start(interfaces)},
      nid{node.nids().front()},
      content_{must(node.allocate(place_size + shifts))},
      inbox_{must(node.allocate(std::size_t{places} * place_size))},
      queue_{node.shard(0).open().value()},
      next_serial_{first_serial} {
    std::ranges::copy(conformance::pattern(content_.size(), 1), content_.data());
    for (std::uint32_t place = 0; place < places; ++place) free_places_.push_back(place);
    Match match{
        .portal = portal, .match_bits = put_bits, .buffer = inbox_.bytes(), .manage_remote = true};
    queue_.attach(match).value().detach();
    match.match_bits = get_bits;
    match.buffer = content_.bytes();
    match.access = Access::get;
    queue_.attach(match).value().detach();
}

std::span<const std::byte> Station::payload(std::uint64_t serial) const {
    return content().subspan(serial % shifts, sizes.at(serial % sizes.size()));
}

void Station::send_more() {
    for (; target_ != any_nid && under_way_.size() < window; ++next_serial_) {
        const Errc refusal =
            queue_.put(Put{.target = target_,
                           .portal = portal,
                           .ack = true,
                           .timeout_ms = static_cast<std::uint32_t>(timeout.count()),
                           .match_bits = put_bits,
                           .header_data = next_serial_,
                           .offset = free_places_.front() * place_size,
                           .payload = payload(next_serial_),
                           .user = next_serial_});
        if (refusal != Errc::ok) return;
        under_way_.emplace(next_serial_, free_places_.front());
        free_places_.pop_front();
    }
}

void Station::get(Nid target, std::span<std::byte> sink, std::chrono::milliseconds limit) {
    const Errc refusal = queue_.get(Get{.target = target,
                                        .portal = portal,
                                        .exact = true,
                                        .timeout_ms = static_cast<std::uint32_t>(limit.count()),
                                        .match_bits = get_bits,
                                        .sink = sink});
    require(refusal == Errc::ok, describe(refusal));
}

bool Station::poll() {
    send_more();
    const auto events = queue_.poll();
    for (const Event& event : events) {
        if (event.type == EventType::acked) on_ack(event);
        if (event.type == EventType::put && event.ok()) on_put(event);
        if (event.type == EventType::replied) replies.push_back(event);
    }
    return std::ranges::any_of(events, &Event::ok);
}

void Station::on_ack(const Event& event) {
    const auto ended = under_way_.extract(event.user);
    require(!ended.empty(), "a PUT ended twice");
    free_places_.push_back(ended.mapped());
    (event.ok()              ? ledger.acked
     : event.maybe_delivered ? ledger.unknown
                             : ledger.never_left)
        .insert(event.user);
    if (!event.ok()) ledger.last_failure = event.status;
}

void Station::on_put(const Event& event) {
    const auto expected = payload(event.header_data);
    require(event.length == expected.size() &&
                std::memcmp(inbox_.data() + event.offset, expected.data(), event.length) == 0,
            "a PUT arrived with the wrong bytes");
    require(ledger.arrived.insert(event.header_data).second, "a PUT arrived twice");
}

void Station::while_polling(const std::function<void()>& call) {
    auto done = std::async(std::launch::async, call);
    while (done.wait_for(std::chrono::microseconds{200}) != std::future_status::ready) poll();
    done.get();
}

Status Station::status() {
    Status picture;
    while_polling([&] { picture = node.status(); });
    return picture;
}

std::vector<ConnectionStatus> Station::connections() {
    auto all = status().connections;
    std::erase_if(all, [](const auto& one) { return one.state != ConnectionState::established; });
    return all;
}

std::uint64_t Station::sent_from(Nid local) {
    std::uint64_t sent = 0;
    for (const auto& path : status().paths) sent += path.local == local ? path.sent : 0;
    return sent;
}

bool Station::is_up(Nid local) {
    return std::ranges::any_of(status().interfaces, [&](const InterfaceStatus& interface) {
        return interface.nid == local && interface.up;
    });
}

}  // namespace ulnet::rxe
