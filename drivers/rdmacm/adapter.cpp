#include "rdmacm/adapter.hpp"

#include <arpa/inet.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

#include <fmt/core.h>

#include "driver/shared_memory.hpp"
#include "rdmacm/descriptors.hpp"

namespace ulnet::driver::rdmacm {
namespace {

namespace fs = std::filesystem;

/// Without this, providers keep a removed device's queues in memory for ever. libibverbs reads it
/// once, and the environment can be changed safely only before there are threads.
[[gnu::constructor]] void free_objects_of_removed_devices() {
    ::setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

template <class Number>
std::optional<Number> read_number(const fs::path& file) {
    Number number{};
    if (std::ifstream{file} >> number) return number;
    return std::nullopt;
}

std::size_t pinned_bytes() {
    std::ifstream status{"/proc/self/status"};
    std::size_t kibibytes = 0;
    for (std::string word; status >> word && !(word == "VmPin:" && status >> kibibytes);) {
    }
    return kibibytes * 1024;
}

/// Soft-RoCE lets a write through a window reach all of the registration behind it. It also binds
/// again whenever it retransmits, which fails the connection for one lost packet.
bool has_sound_windows(const ibv_device_attr& device) {
    constexpr std::uint32_t soft_roce = 0xffffff;
    return device.vendor_id != soft_roce;
}

void add_counters(const fs::path& directory, InterfaceStatus& status) {
    std::error_code absent;
    for (const auto& file : fs::directory_iterator{directory, absent}) {
        // That one is a setting: how long the kernel caches the others.
        if (file.path().filename() == "lifespan") continue;
        if (const auto value = read_number<std::uint64_t>(file)) {
            status.device_counters.emplace_back(file.path().filename(), *value);
        }
    }
}

}  // namespace

Error system_error(std::string_view action, int os_error) {
    return fail_with_errno(action, os_error).value();
}

Error pinning_error(std::string_view purpose, std::size_t bytes, int os_error) {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    const std::size_t pinned = pinned_bytes(), needed = pinned + round_up(bytes, page_size());
    // A limit of 0 gives EPERM. Bytes that are not aligned can touch one page more.
    if ((os_error != ENOMEM && os_error != EPERM) || needed + page_size() <= limit.rlim_cur) {
        return system_error(fmt::format("pin {} bytes for {}", bytes, purpose), os_error);
    }
    return {Errc::memory_lock_limit,
            fmt::format("cannot pin memory for {}: the limit on locked memory is {} KiB, and at "
                        "least {} KiB is needed ({} KiB is pinned already); raise it with `ulimit "
                        "-l unlimited`, memlock in /etc/security/limits.conf, or LimitMEMLOCK= in "
                        "a systemd unit",
                        purpose, limit.rlim_cur / 1024,
                        std::max<std::size_t>(needed, limit.rlim_cur + page_size()) / 1024,
                        pinned / 1024)};
}

int numa_node(const ibv_device& device) {
    return read_number<int>(fs::path{device.ibdev_path} / "device/numa_node").value_or(-1);
}

Result<std::unique_ptr<Adapter>> Adapter::open(const rdma_cm_id& id, Heap& heap, Windows windows) {
    ibv_device* device = id.verbs->device;
    if (device->transport_type == IBV_TRANSPORT_IWARP) {
        return fail(Errc::no_device, fmt::format("{} is an iWARP device, which ulnet does not "
                                                 "drive; use InfiniBand or RoCE",
                                                 device->name));
    }
    const auto failure = [&](int os_error) {
        return fail(system_error(fmt::format("open the RDMA device {}", device->name), os_error));
    };
    std::unique_ptr<Adapter> adapter{new Adapter{heap}};
    adapter->context_.reset(ibv_open_device(device));
    if (!adapter->context_) return failure(errno);
    if (const int os_error = ibv_query_device(adapter->context(), &adapter->limits_)) {
        return failure(os_error);
    }
    adapter->pd_.reset(ibv_alloc_pd(adapter->context()));
    if (!adapter->pd_) return failure(errno);

    adapter->port_ = id.port_num;
    adapter->gid_ = id.route.addr.addr.ibaddr.sgid;
    constexpr unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    // Virtual functions may claim windows that they are not allowed to make.
    adapter->has_windows_ =
        (windows == Windows::if_present || has_sound_windows(adapter->limits_)) &&
        (adapter->limits_.device_cap_flags & type_2) != 0 && adapter->make_window() != nullptr;
    return adapter;
}

bool Adapter::port_active() const {
    ibv_port_attr port{};
    return ibv_query_port(context(), port_, &port) == 0 && port.state == IBV_PORT_ACTIVE;
}

void Adapter::describe(InterfaceStatus& status) const {
    status.device = name();
    status.numa_node = numa_node(*context_->device);
    if (ibv_port_attr port{}; ibv_query_port(context(), port_, &port) == 0) {
        status.mtu = mtu_bytes(port.active_mtu);
    }
    char gid[INET6_ADDRSTRLEN];
    status.gid = ::inet_ntop(AF_INET6, gid_.raw, gid, sizeof gid);

    const auto port = fs::path{context_->device->ibdev_path} / "ports" / std::to_string(port_);
    status.bits_per_second =
        static_cast<std::uint64_t>(read_number<double>(port / "rate").value_or(0) * 1e9);
    status.device_counters.clear();
    add_counters(port / "counters", status);
    add_counters(port / "hw_counters", status);
    std::sort(status.device_counters.begin(), status.device_counters.end());
}

Result<MrHandle> Adapter::pin(std::span<std::byte> bytes, unsigned access,
                              std::string_view purpose) {
    MrHandle registration{ibv_reg_mr(pd(), bytes.data(), bytes.size(), access)};
    if (!registration) return fail(pinning_error(purpose, bytes.size(), errno));
    return registration;
}

Result<PinnedBuffer> Adapter::allocate(std::size_t bytes, std::string_view purpose) {
    auto buffer = heap_.reserve(bytes);
    if (!buffer) return fail(buffer.error());
    auto registration = pin(buffer->bytes(), IBV_ACCESS_LOCAL_WRITE, purpose);
    if (!registration) return fail(registration.error());
    return PinnedBuffer{std::move(*buffer), std::move(*registration)};
}

void Adapter::unpin(ibv_mr* registration) {
    if (ibv_dereg_mr(registration) != 0) still_bound_.emplace_back(registration);
}

void Adapter::retry_unpinning() {
    for (MrHandle& registration : std::exchange(still_bound_, {})) unpin(registration.release());
}

}  // namespace ulnet::driver::rdmacm
