#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/eal/topology.hpp"

namespace ulnet::runtime {

/// The EAL options that a user gave.
class EalOptions {
public:
    explicit EalOptions(std::vector<std::string> words) : words_{std::move(words)} {}

    /// What ulnet asks of EAL wherever the user has not spoken.
    struct Defaults {
        CpuList cpus;  ///< For the main lcore.
        std::size_t heap_megabytes = 0;
        std::string file_prefix;  ///< Empty: there is no place for a telemetry socket.
    };

    /// Refuses what EAL would end the process for.
    Result<> check(const Topology& topology) const;
    bool names_cores() const { return has({"-l", "-c", "--lcores"}); }
    /// Whether they decide if, or where, telemetry listens.
    bool places_telemetry() const {
        return has({"--file-prefix", "--telemetry", "--no-telemetry", "--proc-type"});
    }
    /// The defaults that the user's options leave room for, and then those options.
    std::vector<std::string> with(const Defaults& defaults) const;

private:
    bool has(std::initializer_list<std::string_view> options) const;
    /// Empty if the option is absent.
    std::string value_of(std::string_view option) const;

    std::vector<std::string> words_;
};

}  // namespace ulnet::runtime
