#pragma once

/// \file
/// Configuration files: `lnet.conf`, any `lnetctl export`, and modprobe files.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ulnet/settings.hpp>

namespace ulnet {

inline constexpr std::size_t max_config_bytes = std::size_t{16} << 20;

/// What a file's meaning can depend on.
struct ULNET_API HostFacts {
    struct Address {
        std::string interface;
        std::uint32_t ipv4 = 0;  ///< In host order.
    };
    std::vector<Address> addresses;         ///< `ip2nets` rules are matched against these.
    std::vector<std::string> rdma_devices;  ///< `hfi*` or `qib*` selects `ko2iblnd-opa` options.

    /// This machine's. No device is opened.
    static HostFacts local();
};

struct ConfigText {
    std::string name;  ///< For messages.
    std::string text;
};

/// Settings, and beside them whatever their files held that ulnet cannot serve or ignores.
///
///     Config config;
///     if (auto read = config.read(paths); !read) return complain(read.error().message);
///     if (auto warning = config.warning(); !warning.empty()) warn(warning);
///     auto node = Node::start(config.settings());
class ULNET_API Config {
public:
    Config();
    Config(const Config&);
    Config& operator=(const Config&);
    ~Config();

    /// Adds the files to what is here. An interface, route or peer that is here already is
    /// replaced, and a global tunable that they leave out keeps its value. Module options are
    /// defaults for every file of the call, in whatever order, and for later calls.
    /// A broken file's error starts with `FILE:LINE:`. After any error, nothing has changed.
    Result<> read(std::span<const std::string> paths, const HostFacts& host = HostFacts::local());
    /// The same, for text that is in memory.
    Result<> parse(std::span<const ConfigText> files, const HostFacts& host = HostFacts::local());
    /// Adds or replaces one interface, given as `parse_interface` takes it, with `defaults()`.
    Result<> add_interface(std::string_view spec);
    /// Replaces `settings()`, usually with a running node's, and keeps the ignored parts.
    void update(Settings settings);

    /// What ulnet serves. It may have no interfaces.
    const Settings& settings() const noexcept;
    /// For a new interface: ulnet's defaults, under any `ko2iblnd` options.
    const Tunables& defaults() const noexcept;
    /// One line that names all that is kept but has no effect. Empty if there is nothing.
    std::string warning() const;

    /// Everything, in the style of `lnetctl export`. Reading it gives the same configuration.
    std::string to_yaml() const;
    /// Writes `to_yaml()`. The file is replaced whole or not at all.
    Result<> save(const std::string& path) const;

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace ulnet
