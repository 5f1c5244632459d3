#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <ulnet/driver.hpp>

#include "rdmacm/handles.hpp"

namespace ulnet::driver::rdmacm {

/// Memory from the node's heap that the adapter may read and write.
struct PinnedBuffer {
    Buffer buffer;
    MrHandle registration;
};

/// Where grants are memory windows. Elsewhere each is a registration of its own.
enum class Windows : bool { if_sound, if_present };

/// One port of an RDMA device, with a protection domain. It belongs to management.
class Adapter {
public:
    /// Opens the port that `id` is bound to. The context is not librdmacm's, which the whole
    /// process shares, so nobody else takes its asynchronous events.
    static Result<std::unique_ptr<Adapter>> open(const rdma_cm_id& id, Heap& heap, Windows windows);

    ibv_context* context() const noexcept { return context_.get(); }
    ibv_pd* pd() const noexcept { return pd_.get(); }
    std::uint8_t port() const noexcept { return port_; }
    /// The GID of the address that the device listens on.
    const ibv_gid& gid() const noexcept { return gid_; }
    const ibv_device_attr& limits() const noexcept { return limits_; }
    bool has_windows() const noexcept { return has_windows_; }
    const char* name() const noexcept { return context_->device->name; }

    bool port_active() const;
    void describe(InterfaceStatus& status) const;

    /// `purpose` completes "cannot pin memory for" in an error.
    Result<MrHandle> pin(std::span<std::byte> bytes, unsigned access, std::string_view purpose);
    Result<PinnedBuffer> allocate(std::size_t bytes, std::string_view purpose);
    /// Deregisters, or keeps the registration for `retry_unpinning` if a window is bound to it.
    void unpin(ibv_mr* registration);
    void retry_unpinning();
    /// A type 2 memory window, or null with errno set.
    MwHandle make_window() { return MwHandle{ibv_alloc_mw(pd(), IBV_MW_TYPE_2)}; }

private:
    explicit Adapter(Heap& heap) : heap_{heap} {}

    Heap& heap_;
    ContextHandle context_;
    PdHandle pd_;
    std::vector<MrHandle> still_bound_;
    ibv_device_attr limits_{};
    ibv_gid gid_{};
    std::uint8_t port_ = 0;
    bool has_windows_ = false;
};

/// The size that an `ibv_mtu` stands for.
constexpr unsigned mtu_bytes(unsigned code) noexcept { return 128U << code; }

/// The NUMA node that sysfs gives for a device, or -1.
int numa_node(const ibv_device& device);

/// Why a call that pins `bytes` failed with `os_error`: `memory_lock_limit` if that explains it.
Error pinning_error(std::string_view purpose, std::size_t bytes, int os_error);

}  // namespace ulnet::driver::rdmacm
