#pragma once

/// \file
/// What a test may do to the guest that it runs in. A helper that cannot do its job throws.

#include <linux/capability.h>
#include <sys/resource.h>

#include <array>
#include <cstddef>
#include <future>
#include <ostream>
#include <string>

namespace ulnet::guest {

/// Runs a shell command and gives its output. It refuses to run anywhere but in a guest.
std::string run(const std::string& command);
/// For a command that waits for this process.
std::future<std::string> start(const std::string& command);
bool finished(const std::future<std::string>& command);

/// A rail has an interface, a device, and the addresses `NETWORK.1` and `NETWORK.2`.
struct Rail {
    std::string address(unsigned host) const { return network + '.' + std::to_string(host); }
    /// Puts everything as it was at boot.
    void restore() const;

    std::string interface, device, network;
};
inline const std::array<Rail, 2> rails{
    {{"eth0", "rxe0", "192.0.2"}, {"eth1", "rxe1", "198.51.100"}}};

/// The kernel's counts, over all devices.
struct Resources {
    static Resources now();
    friend bool operator==(const Resources&, const Resources&) = default;
    friend std::ostream& operator<<(std::ostream& out, const Resources& counts);

    unsigned qps = 0, cqs = 0, registrations = 0, identifiers = 0;
};

std::size_t pinned_bytes();

/// While one exists, this thread and those that it starts have no capabilities. rdma_cm refuses
/// descriptors that were opened with other credentials, so it must outlive its devices.
class Unprivileged {
public:
    Unprivileged();
    Unprivileged(const Unprivileged&) = delete;
    Unprivileged& operator=(const Unprivileged&) = delete;
    ~Unprivileged();

    /// It is lifted with the rest.
    static void limit_locked_memory(rlim_t bytes);

private:
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities_{};
    rlimit locked_memory_{};
};

/// While one exists, the device falls short of what it advertises.
struct Shortfall {
    Shortfall();
    Shortfall(const Shortfall&) = delete;
    Shortfall& operator=(const Shortfall&) = delete;
    ~Shortfall();

    unsigned most_receives = ~0U;  ///< A QP with more cannot be made.
    bool refuses_cqs = false;
    int real_cq_size = 0;  ///< If not 0, CQs have this size, whatever is asked for.
};

}  // namespace ulnet::guest
